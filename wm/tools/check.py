"""`wm check`: what a run would read and cost, without training."""

import logging
from dataclasses import replace
from typing import Any

from wm.logs.account import account_lines, account_of
from wm.logs.encoding import FEWEST_STEPS
from wm.logs.sources import digest_of
from wm.run.imports import fitted_to_sources, named_logs, steps_of_runs
from wm.run.request import Request

log = logging.getLogger(__name__)


def check(request: Request) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The facts for programs, and named lines for people."""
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
    if not request.config.offline:
        from wm.tools.estimate import estimate

        described = estimate(request)
    elif request.logs and 0 < facts["steps"] < FEWEST_STEPS and not facts["steps_of_runs"]:
        log.warning("Without an environment, learning needs at least %d steps", FEWEST_STEPS)
    else:
        with request.blaming():
            described = fitted_to_sources(request, None).described()
    return facts | described, [*lines, *described.items()]
