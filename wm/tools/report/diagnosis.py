"""Name the stage to blame, and the config key to try. docs/report.md gives the thresholds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import pstdev

from wm.config import Config
from wm.paper import assembly
from wm.real.select import best_round
from wm.run.history import comparable
from wm.run.results import Results, measured, number, verdict
from wm.tools.report.evidence import Evidence

_MOTION_KEPT = 0.4
_NATS_FOR_EACH_LATENT = 0.02
_ACTION_EFFECT = 0.02
_OF_A_CONSTANT = 0.95
_FEWEST_ENDINGS = 5
_OF_THE_PROMISE = 0.5
_FEWEST_ROUNDS = 6
_FOR_THE_AGENT = {
    "collapsed_latents": "Lower agent.kl_weight, or raise agent.encoder_first_updates.",
    "moving_objects_lost": "Raise agent.rare_colour_power or agent.latent_size, or set env.crop.",
    "static_dynamics": "Give it more steps. If something is hidden, set agent.model to lstm.",
    "actions_ignored": "Raise env.action_repeat to make them show. If they act late, set "
    "agent.model to lstm.",
    "constant_reward": "Give it more steps, or raise agent.reward_weight.",
    "constant_termination": "Give it more steps, or raise agent.termination_weight.",
    "no_signal": "Give it more steps, or raise agent.prefill_share or env.action_repeat.",
    "dream_exploited": "Give it more steps, or lower agent.horizon.",
}
_PARTS_OF_THE_AGENT = {"vae": "encoder", "rnn": "model"}
_WITHOUT_AN_ENVIRONMENT = {
    "actions_ignored": "The logs may vary them too little, or a row may not hold the action that "
    "was taken on its observation.",
    "constant_reward": "Observe the columns that it depends on.",
    "constant_termination": "Observe the columns that it depends on.",
    "static_dynamics": "Observe the columns that explain their changes.",
    "no_signal": "Check data.reward and data.termination.",
}


@dataclass(frozen=True)
class Problem:
    name: str
    stage: str
    seen: str
    advice: str


def diagnose(evidence: Evidence, results: Results) -> list[Problem]:
    """Problems in the order of the stages: the first is the one to mend first."""
    problems = list(_of_the_vae(evidence)) if evidence.has("vae") and evidence.compresses else []
    collapsed = any(problem.name == "collapsed_latents" for problem in problems)
    if evidence.has("rnn") and not collapsed:
        problems += [*_of_the_dynamics(evidence), *_of_the_heads(evidence)]
    if not evidence.config.offline:  # Logs are another policy's play, and nothing is validated.
        # With a critic, evolution never relies on a long dream, and can only exploit the critic.
        promised = evidence.critic_against_truth()
        problems += _of_the_critic(*promised) if promised else _of_the_controller(evidence, results)
        problems += _of_the_loop(evidence, results)
    return [_in_the_runs_words(problem, evidence.config) for problem in problems]


def _in_the_runs_words(problem: Problem, config: Config) -> Problem:
    if config.method == "agent":
        stage = _PARTS_OF_THE_AGENT.get(problem.stage, problem.stage)
        advice = _FOR_THE_AGENT.get(problem.name, problem.advice)
        problem = replace(problem, stage=stage, advice=advice)
    if config.offline:
        return replace(problem, advice=_WITHOUT_AN_ENVIRONMENT.get(problem.name, problem.advice))
    return problem


def _of_the_vae(evidence: Evidence) -> Iterator[Problem]:
    if evidence.observations_differ() and not evidence.active_latents():
        seen = "The latents have collapsed: none of them varies with the observation."
        advice = "Lower vae.kl_weight, or raise vae.free_bits or vae.batches."
        yield Problem("collapsed_latents", "vae", seen, advice)
    elif (kept := evidence.motion_kept()) is not None and kept < _MOTION_KEPT:
        seen = f"Moving objects are lost: reconstructions keep {max(kept, 0):.0%} of the contrast."
        advice = "Raise vae.rare_colour_power, vae.batches or vae.latent_size, or set env.crop."
        yield Problem("moving_objects_lost", "vae", seen, advice)


def _of_the_dynamics(evidence: Evidence) -> Iterator[Problem]:
    active = evidence.active_latents()
    if active and evidence.dynamics_gain() < _NATS_FOR_EACH_LATENT * active:
        seen = "The dynamics are no better than repeating the last latent."
        advice = "Raise rnn.batches or rnn.hidden_size, or check rnn.learning_rate."
        yield Problem("static_dynamics", "rnn", seen, advice)
    if evidence.action_effect() < _ACTION_EFFECT:
        seen = "Actions are ignored: the model predicts as well from the wrong ones."
        advice = "Raise env.action_repeat or collect.hold to make them show, or raise rnn.batches."
        yield Problem("actions_ignored", "rnn", seen, advice)


def _of_the_heads(evidence: Evidence) -> Iterator[Problem]:
    losses = evidence.world.losses
    running, final = evidence.model.reward_scale.tolist()
    # Final rewards may differ by a trifle, such as the tic within a step on which a game ended.
    varies = running > 0 or final > 0.1 * pstdev(e.reward for e in evidence.world.store.entries)
    if varies and losses["reward"] > _OF_A_CONSTANT * losses["reward_baseline"] > 0.001:
        seen = "The predicted reward is no better than a constant."
        advice = "Raise rnn.reward_weight, rnn.batches or collect.steps."
        yield Problem("constant_reward", "rnn", seen, advice)
    endings = sum(entry.terminated for entry in evidence.entries)
    nearly_constant = losses["termination"] > _OF_A_CONSTANT * losses["termination_baseline"]
    if endings >= _FEWEST_ENDINGS and nearly_constant:
        seen = "The predicted termination is no better than a constant hazard."
        advice = "Raise rnn.termination_weight, rnn.batches or collect.steps."
        yield Problem("constant_termination", "rnn", seen, advice)
    if not varies and not any(entry.terminated for entry in evidence.world.store.entries):
        seen = "Every collected step had the same reward and no episode ended: nothing to learn."
        advice = "Raise collect.steps or collect.hold, or change collect.policy."
        yield Problem("no_signal", "collect", seen, advice)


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


def _of_the_critic(promise: float, truth: float, spread: float) -> Iterator[Problem]:
    if promise - truth > max(abs(truth) / 2, spread):
        seen = f"The critic promises {number(promise)} where the same play gets {number(truth)}."
        advice = "Give it more steps, lower agent.horizon, or raise agent.model_updates."
        yield Problem("value_overestimates", "critic", seen, advice)


def _of_the_loop(evidence: Evidence, results: Results) -> Iterator[Problem]:
    summary = evidence.run.summary("loop")
    if not summary or summary["rounds"][-1]["round"] < _FEWEST_ROUNDS:
        return
    best, last = summary["rounds"][summary["chosen"]], summary["rounds"][-1]
    if best is last and last["returns"]:  # It may have stayed although it led in nothing.
        best = summary["rounds"][best_round(comparable(summary["rounds"]))]
    early = best["real_steps"] <= last["real_steps"] / 2 and best["round"] <= last["round"] / 2
    noise = "agent.exploration" if evidence.config.method == "agent" else "loop.exploration"
    remedy = f"another seed, more {noise}, or a higher env.action_repeat."
    if measured(results.get("real"), results.get("random")) and verdict(results)[0] == "bad":
        seen = f"After {last['round']} rounds, the test shows no clear gain on random play."
        yield Problem("learning_stalled", "loop", seen, f"Try more steps, {remedy}")
    elif early:
        seen = (
            f"Learning has stalled: no snapshot beat that of round {best['round']} of "
            f"{last['round']}, after {best['real_steps']:,} real steps."
        )
        advice = "If its return is all that the task allows, fewer steps will do."
        yield Problem("learning_stalled", "loop", seen, f"{advice} Otherwise try {remedy}")
