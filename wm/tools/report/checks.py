"""Checks of the encoder and the model, in the words of the paper's pipeline."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import pstdev

from wm.tools.report.evidence import Evidence

_MOTION_KEPT = 0.4
_NATS_FOR_EACH_LATENT = 0.02
_ACTION_EFFECT = 0.02
_OF_A_CONSTANT = 0.95
_FEWEST_ENDINGS = 5


@dataclass(frozen=True)
class Problem:
    name: str
    stage: str
    seen: str
    advice: str


def of_the_networks(evidence: Evidence) -> list[Problem]:
    """In the order of the stages. Nothing can be learned from collapsed latents."""
    problems = list(_of_the_vae(evidence)) if evidence.has("vae") and evidence.compresses else []
    collapsed = any(problem.name == "collapsed_latents" for problem in problems)
    if evidence.has("rnn") and not collapsed:
        problems += [*_of_the_dynamics(evidence), *_of_the_heads(evidence)]
    return problems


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
