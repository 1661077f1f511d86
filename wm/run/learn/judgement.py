"""Try the final controller beside the baseline, in models that evolution has not dreamt in.

From logs alone, those models learn only from the held-out episodes, and give the verdict. With an
environment the real test does, and the trial serves the report.
"""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from wm import files
from wm.agent.limits import external_latents, fit_cost
from wm.agent.recipe import Recipe
from wm.agent.replay import Played, Replay
from wm.compute.devices import repeatable_gradients
from wm.envs.plant import action_names
from wm.files import Arrays
from wm.logs.encoding import with_columns
from wm.models import Vae, frozen
from wm.plant import views
from wm.plant.advice import helpful_data, likely_external
from wm.plant.bootstrap import fit_bootstrap, new_bootstrap
from wm.plant.conduct import Conduct, conduct_in, gain_of, support_of
from wm.plant.operator import dithered_clones, free_clone, operators_returns
from wm.plant.trial import Windows, disturbances_in, player_of, replay, windows_of
from wm.real.baseline import UsersController
from wm.real.policy import ControllerPolicy, Snapshot
from wm.run.folder import Run
from wm.run.job import Job
from wm.run.learn.keys import recipe_of
from wm.run.learn.plant import baseline_in
from wm.run.stage import StageFolder
from wm.seeds import Purpose, generator

log = logging.getLogger(__name__)

VIEWS = "trial.safetensors"
PLAYERS = ("controller", "baseline")
_SHOWN_WINDOWS = 2
_MOST_NUMBERS = 200
"""Of a vector whose course is kept for the report."""


def _episodes(job: Job, encoder: Vae) -> Replay:
    store, recipe = job.store, recipe_of(job.config)
    held_out = {entry.file for entry in store.split(recipe.held_out_share)[1]}
    data = Replay()
    data.played = [Played(store.read(x), 0, x.file in held_out) for x in store.entries]
    data.external = external_latents(job.plant, encoder)
    data.encode(encoder, recipe, torch.device("cpu"))
    return data


@torch.no_grad()
@repeatable_gradients()
def judge(job: Job, snapshot: Snapshot, stage: StageFolder) -> tuple[list[str], dict[str, Any]]:
    config, recipe, interface = job.config, recipe_of(job.config), snapshot.interface
    assert snapshot.anchor and snapshot.validators
    rng, own = generator(config.seed, Purpose.JUDGE), ControllerPolicy(snapshot)
    episodes = _episodes(job, own.encoder)
    data, judges = episodes.training, frozen(snapshot.validators)
    if config.offline:
        data, judges = episodes.held_out, new_bootstrap(interface, recipe, recipe.judges, rng)
        fit_bootstrap(judges, data, recipe, rng)
    models, windows = judges.models, windows_of(data, recipe)
    named = baseline_in(config, interface, job.baseline)
    clone = free_clone(snapshot)
    players = [player_of(own, own.encoder)]
    players.append(player_of(named, own.encoder) if named else player_of(clone, clone.encoder))
    disturbances = disturbances_in(models, windows, rng)
    trial = replay(models, players, windows, disturbances, rng)
    size = own.encoder.shape.vector
    shown = not own.encoder.shape.learns and 0 < size <= _MOST_NUMBERS
    steps = list(trial) if shown else trial
    cost, support = fit_cost(models[0], data, recipe, rng), support_of(episodes.training, recipe)
    conduct = conduct_in(steps, job.plant, own.encoder, cost, support)
    summary: dict[str, Any] = {"replayed": _described(conduct, windows)}
    if config.offline and isinstance(named, UsersController) and named.clipped:
        log.warning(
            "The baseline was clipped to %s in the trial, as the controller is. If the actuator "
            "can do more, give --action-bounds",
            interface.action,
        )
    summary["departs"] = bool(snapshot.anchor.arrays["reach"])
    if config.offline:
        returns, other = conduct.returns
        if not named:
            trial = replay(models, dithered_clones(clone, windows), windows, disturbances, rng)
            dithered = conduct_in(trial, job.plant, own.encoder, cost, support).returns
            other = operators_returns(other, dithered, windows)
        summary["gain"] = _gain(returns - other, windows, recipe)
        summary["gain"]["over"] = "the baseline" if named else "the logs' controller"
        summary["supported"] = conduct.is_supported(recipe)
        summary["causal"] = _is_causal(job)
        spread, logged = (
            snapshot.anchor.arrays["clone.spread"],
            job.run.summary("collect")["reused_steps"],
        )
        summary["helpful_data"] = helpful_data(_named(job), spread, logged, recipe)
    if not shown:
        return [], summary
    if not job.plant.external and not interface.observation.image_shape:
        names = _named(job).observation_names
        summary["likely_external"] = [names[n] for n in likely_external(data, size, recipe)]
    courses = views.courses(steps, own.encoder, interface)
    _add_engineering(summary["replayed"], courses, job)
    arrays = {name: x[:, :, :, :_SHOWN_WINDOWS] for name, x in courses.items()}
    if responses := views.step_responses(models, players, windows, job.plant.external, rng):
        arrays |= files.prefixed("step", views.courses(responses, own.encoder, interface))
    files.write_arrays(stage / VIEWS, {k: np.ascontiguousarray(x) for k, x in arrays.items()}, {})
    return [VIEWS], summary


def _named(job: Job) -> Any:
    return with_columns(job.store.interface, job.config.data)


def _is_causal(job: Job) -> bool:
    """Whether the actions varied for no hidden reason. Those of a run did so at random."""
    settings, sources = job.config.plant, job.config.data.sources
    own = all(Run(x).exists() and not Run(x).config().data.sources for x in sources)
    return bool(settings.dithered or settings.baseline or own)


def _gain(leads: torch.Tensor, windows: Windows, recipe: Recipe) -> dict[str, Any]:
    """For each episode."""
    gain = gain_of(leads * windows.per_episode)
    gain = replace(gain, error=math.hypot(gain.error, recipe.shared_error * gain.mean))
    steps = float(windows.real.sum(0).mean()) * windows.per_episode
    return {"mean": gain.mean, "ci95": gain.interval, "steps": steps}


def _described(conduct: Conduct, windows: Windows) -> dict[str, dict[str, Any]]:
    """As `tested` describes real episodes, but as the models expect them, and without returns."""
    count = windows.real.shape[1]
    episodes = max(1, round(count / windows.per_episode))
    described = {}
    for number, name in enumerate(PLAYERS):
        breaches = {k: float(x[number].mean()) * count for k, x in conduct.breaches.items()}
        described[name] = {
            "episodes": episodes,
            "length": float(conduct.steps[number].mean()) * windows.per_episode,
            "terminated": min(episodes, round(float(conduct.endings[number].mean()) * count)),
            "breaches": {limit: steps for limit, steps in breaches.items() if steps},
        }
    return described


def _add_engineering(described: dict[str, dict[str, Any]], courses: Arrays, job: Job) -> None:
    """Each action's mean move in a step, and the least margin to each limit in any model."""
    for number, name in enumerate(PLAYERS):
        vector, action, alive = (courses[k][:, number] for k in ("vector", "action", "alive"))
        alive = alive > 0.5
        moves = np.abs(np.diff(action, axis=0))[alive[1:]]
        travel = moves.sum(0) / max(1, len(moves))
        described[name]["travel"] = dict(
            zip(action_names(_named(job)), travel.tolist(), strict=True)
        )
        margins = {str(x): float(x.margin(vector[alive]).min()) for x in job.plant.limits}
        described[name]["margins"] = margins
