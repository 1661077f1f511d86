"""Name the stage to blame, and what to try. docs/report.md gives the thresholds."""

from collections.abc import Iterator
from dataclasses import replace

from wm.paper import assembly
from wm.real.select import best_round
from wm.run.history import comparable
from wm.run.results import Results, number
from wm.run.verdict import measured, verdict
from wm.tools.report.cause import cause_of_failure
from wm.tools.report.checks import Problem, of_the_networks
from wm.tools.report.evidence import Evidence

_OF_THE_PROMISE = 0.5
_FEWEST_ROUNDS = 6
_WITHOUT_AN_ENVIRONMENT = {
    "actions_ignored": "The logs may vary them too little, or a row may not hold the action that "
    "was taken on its observation.",
    "constant_reward": "Observe the columns that it depends on.",
    "constant_termination": "Observe the columns that it depends on.",
    "static_dynamics": "Observe the columns that explain their changes.",
    "no_signal": "Check data.reward and data.termination.",
}


def diagnose(evidence: Evidence, results: Results) -> list[Problem]:
    """Problems in the order of the stages: the first is the one to mend first."""
    if evidence.config.method == "agent":
        problems = [cause] if (cause := cause_of_failure(evidence, results)) else []
    else:
        problems = of_the_networks(evidence)
        if not evidence.config.offline:  # Logs are another policy's play, and nothing is validated.
            problems += [*_of_the_controller(evidence, results), *_of_the_loop(evidence, results)]
    if evidence.config.offline:
        return [replace(x, advice=_WITHOUT_AN_ENVIRONMENT.get(x.name, x.advice)) for x in problems]
    return problems


def _of_the_controller(evidence: Evidence, results: Results) -> Iterator[Problem]:
    """Dream, real and random returns are compared over the same steps from episode starts."""
    early = results.get("same_horizon", {})
    if not measured(early.get("real"), early.get("random"), results.get("dream")):
        return
    dream, real, random = results["dream"], early["real"], early["random"]
    promised, delivered = dream["mean"] - random["mean"], real["mean"] - random["mean"]
    clear = dream["ci95"][0] > max(real["ci95"][1], random["ci95"][1])
    if clear and delivered < _OF_THE_PROMISE * promised:
        dreamt, got, chance = (number(score["mean"]) for score in (dream, real, random))
        seen = (
            f"The controller exploits the dream: over {dream['steps']:,} steps it dreams {dreamt}"
        )
        seen += f" and gets {got}, where random play gets {chance}."
        advice = assembly.advice_on_exploitation(evidence.config)
        yield Problem("dream_exploited", "controller", seen, advice)


def _of_the_loop(evidence: Evidence, results: Results) -> Iterator[Problem]:
    summary = evidence.run.summary("loop")
    if not summary or summary["rounds"][-1]["round"] < _FEWEST_ROUNDS:
        return
    best, last = summary["rounds"][summary["chosen"]], summary["rounds"][-1]
    if best is last and last["returns"]:  # It may have stayed although it led in nothing.
        best = summary["rounds"][best_round(comparable(summary["rounds"]))]
    early = best["real_steps"] <= last["real_steps"] / 2 and best["round"] <= last["round"] / 2
    remedy = "another seed, more loop.exploration, or a higher env.action_repeat."
    if measured(results.get("real"), results.get("random")) and verdict(results).tone == "bad":
        seen = f"After {last['round']} rounds, the test shows no clear gain on random play."
        yield Problem("learning_stalled", "loop", seen, f"Try more steps, {remedy}")
    elif early:
        seen = (
            f"Learning has stalled: no snapshot beat that of round {best['round']} of "
            f"{last['round']}, after {best['real_steps']:,} real steps."
        )
        advice = "If its return is all that the task allows, fewer steps will do."
        yield Problem("learning_stalled", "loop", seen, f"{advice} Otherwise try {remedy}")
