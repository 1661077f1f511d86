"""`wm check`: what a run would read and cost, without training."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from wm.config import Layer, validate
from wm.config.schema import PlantConfig, asked_of_the_agent
from wm.logs.account import account_lines, account_of
from wm.logs.encoding import FEWEST_STEPS
from wm.logs.sources import digest_of
from wm.run.imports import fitted_to_sources, named_logs, steps_of_runs
from wm.run.request import Request
from wm.run.workers import importing_from, worker_pool

log = logging.getLogger(__name__)

Checked = tuple[dict[str, Any], list[tuple[str, str]]]
"""The facts for programs, and named lines for people."""


def is_for_the_agent(layer: Layer, steps: str | None) -> bool:
    config = validate(layer)
    planted = config.plant != PlantConfig()
    return bool(
        steps or planted or config.method == "agent" or config.agent or asked_of_the_agent(config)
    )


def check_agent(layer: Layer, steps: str | None, request: Callable[[], Request]) -> Checked:
    """Settings of `wm learn`. Without a task, only their names and values can be checked."""
    from wm.run.learn.request import sorted_keys

    config = validate(layer)
    named = ("env", "id") in layer and not config.offline
    if steps or (config.loop.max_steps if named else config.data.sources):
        return check(request())
    sorted_keys(layer)
    text = "only its keys were checked; with env.id and --steps, its run is planned too"
    return {"wm learn": text}, [("wm learn", text)]


def _plan(request: Request) -> dict[str, str]:
    """How `wm learn` would spend its budget. It takes no step."""
    from wm.run.learn.final_test import reserved_steps
    from wm.run.pipeline import check_request, interface_for

    config = request.config
    with request.blaming(), worker_pool(config, request.folders, request.debug) as pool:
        interface = interface_for(request, pool)
        check_request(request, pool, interface, interface)
    parts = f"{config.collect.steps:,} of random play, rounds of {config.loop.round_steps:,}"
    parts += f", and {reserved_steps(config, interface):,} kept for the test"
    budget = f"{config.loop.max_steps:,} steps: {parts}"
    return {"environment": interface.env_id, **interface.described(), "budget": budget}


def check(request: Request) -> Checked:
    facts: dict[str, Any] = {}
    lines: list[tuple[str, str]] = []
    described: dict[str, str] = {}
    if request.config.data.sources:
        request = replace(request, logs=named_logs(request))
        facts = account_of(request.logs)
        facts |= {"sha256": digest_of(request.logs), "steps_of_runs": steps_of_runs(request.config)}
        lines = [("data", line) for line in account_lines(facts) if request.logs]
        if facts["steps_of_runs"]:
            lines.append(("data", f"{facts['steps_of_runs']:,} steps of other runs"))
        for notice in facts["notices"]:
            log.warning("%s", notice)
    if request.config.method == "agent" and not request.config.offline:
        described = _plan(request)
    elif not request.config.offline:
        from wm.tools.estimate import estimate

        described = estimate(request)
    elif request.logs and 0 < facts["steps"] < FEWEST_STEPS and not facts["steps_of_runs"]:
        log.warning("Without an environment, learning needs at least %d steps", FEWEST_STEPS)
    else:
        with request.blaming():
            interface = fitted_to_sources(request, None)
            if request.config.method == "agent":
                from wm.run.learn.keys import recipe_of
                from wm.run.learn.plant import check_plant

                with importing_from(request.folders):
                    check_plant(request.config, interface, recipe_of(request.config), None)
        described = interface.described()
    return facts | described, [*lines, *described.items()]
