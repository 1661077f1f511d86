"""The diagnosis of `wm learn`: whether it has failed, and if so the first cause that shows.

The agent can solve a task with a weak part, so its networks are checked only to explain a failure.
"""

import math

from wm.config import Config
from wm.data.episodes import Entry
from wm.run.results import Results, number
from wm.run.verdict import ENOUGH_TO_TELL, verdict
from wm.tools.report.checks import Problem, of_the_networks
from wm.tools.report.evidence import Evidence
from wm.tools.report.progress import Progress

_PARTS = {"vae": "encoder", "rnn": "model"}
_FIRST_REPEAT = 4


def cause_of_failure(evidence: Evidence, results: Results) -> Problem | None:
    if not evidence.has("rnn"):
        return None
    config = evidence.config
    if config.offline:
        return _of_the_rewards(evidence, results) or _of_the_networks(evidence, results)
    progress = Progress(evidence, results)
    if best := progress.lost_stretch():
        seen = (
            f"The test's return of {number(progress.test['mean'])} is far below the "
            f"{number(best['mean'])} that training has had over {best['episodes']:,} episodes."
        )
        advice = f"For a new controller, {_go_on(config, results)}."
        return Problem("test_below_training", "controller", seen, advice)
    if progress.has_gained():
        return None
    if problem := _of_the_rewards(evidence, results):
        return problem
    if not progress.random["episodes"]:  # Nothing shows that it has failed.
        return None
    return _of_the_networks(evidence, results) or _of_the_loop(evidence, results, progress)


def _of_the_rewards(evidence: Evidence, results: Results) -> Problem | None:
    """One reward for every step says nothing, unless it makes the episodes' lengths count."""
    entries = evidence.world.store.entries
    rates = [entry.reward / entry.steps for entry in entries]
    if not math.isclose(min(rates), max(rates), rel_tol=1e-5):
        return None
    if rates[0] and _lengths_vary(entries):
        return None
    seen = "No reward was ever seen."
    if rates[0]:
        seen = f"Every step has paid {number(rates[0])}, and no episode has ended before the rest."
    advice = f"To search for longer, {_go_on(evidence.config, results)}."
    advice += _repeat(evidence, "If the goal is many steps away")
    advice += " A reward for progress towards the goal helps most."
    return Problem("no_signal", "collect", seen, advice)


def _lengths_vary(entries: list[Entry]) -> bool:
    """Not if all endings come at one step, as those of a hidden count do."""
    first_end = min((entry.steps for entry in entries if entry.terminated), default=math.inf)
    return any(entry.steps > first_end for entry in entries)


def _of_the_networks(evidence: Evidence, results: Results) -> Problem | None:
    """Only the checks that have advice here count. Observations may rightly be unpredictable."""
    config = evidence.config
    hidden = "add that to the observation"
    if 0 < (memory := _memory(evidence)) < _longest(evidence):
        hidden += f" (the memory tells only the last {memory} steps apart)"
    picture = "Observe what matters as numbers"
    if evidence.interface.observation.image_shape and not config.data.sources:
        picture += ", or start again with only that part: `--set env.crop=[TOP,BOTTOM,LEFT,RIGHT]`"
    unpredicted = f"If it depends on something hidden, {hidden}. "
    unpredicted += f"If it has few examples, {_go_on(config, results)}."
    advice = {
        "collapsed_latents": f"{picture}.",
        "moving_objects_lost": f"{picture}.",
        "actions_ignored": "Check that the environment applies them."
        + _repeat(evidence, "If one step shows too little of them")
        + f" If their effect depends on something hidden, {hidden}.",
        "constant_reward": unpredicted,
    }
    if _lengths_vary(evidence.world.store.entries):
        advice["constant_termination"] = unpredicted
    for found in of_the_networks(evidence):
        if found.name in advice:
            return Problem(found.name, _PARTS[found.stage], found.seen, advice[found.name])
    return None


def _memory(evidence: Evidence) -> int:
    """The calls of `step` that the model keeps apart. An LSTM has no such number."""
    history = getattr(evidence.model.shape, "history", None)
    return history.lags * evidence.interface.action_repeat if history else 0


def _of_the_loop(evidence: Evidence, results: Results, progress: Progress) -> Problem | None:
    later, prefill = progress.later_training, progress.prefill
    enough = later["episodes"] + progress.test["episodes"] >= ENOUGH_TO_TELL
    if "real" not in results or not (enough or verdict(results).tone == "bad"):
        return None
    seen = f"It has not learned the task in {results['real_steps']:,} real steps"
    if later["episodes"] and prefill["episodes"]:
        seen += f": training went from a return of {number(prefill['mean'])}"
        seen += f" to {number(later['mean'])}"
    advice = f"To learn for longer, {_go_on(evidence.config, results)}."
    advice += _repeat(evidence, "If a reward comes long after its cause")
    return Problem("learning_stalled", "loop", f"{seen}.", advice)


def _go_on(config: Config, results: Results) -> str:
    """A higher budget does nothing where another limit has stopped the run."""
    if config.offline:
        return "give it more logs"
    stop = results.get("stop_reason")
    if stop in (None, "callback"):
        return "run the same command again"
    if stop in ("max_rounds", "max_seconds"):
        had = config.loop.limits.rounds if stop == "max_rounds" else config.loop.limits.seconds
        option = f"--set loop.{stop}={math.ceil(2 * had)}"
    elif stop == "target_return":
        option = "--set loop.target_return=null"
    else:
        option = f"--steps {2 * (config.loop.max_steps or results['real_steps'])}"
    return f"go on in the same folder with `{option}`"


def _longest(evidence: Evidence) -> int:
    return max(entry.steps for entry in evidence.world.store.entries)


def _repeat(evidence: Evidence, condition: str) -> str:
    """A sentence, or none: data were recorded at an action repeat of their own, and a short episode
    would be one decision."""
    repeat = max(_FIRST_REPEAT, 2 * evidence.config.env.action_repeat)
    if evidence.config.data.sources or _longest(evidence) <= repeat:
        return ""
    return f" {condition}, start again with `--set env.action_repeat={repeat}`."
