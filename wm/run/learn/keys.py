"""The config keys of the recipe's settings.

Each setting is `agent.NAME`. One that the paper's pipeline has too also answers to that key.
"""

import json
import textwrap
from typing import Any

from pydantic.fields import FieldInfo

from wm.agent.recipe import Recipe
from wm.config import Config
from wm.config.document import Key

SHARED = {
    "collect.correlation": "prefill_correlation",
    "collect.hold": "prefill_hold",
    "collect.mirror": "mirror",
    "collect.validation_share": "held_out_share",
    "loop.correlation": "exploration_correlation",
    "loop.exploration": "exploration",
    "loop.round_steps": "round_steps",
    "loop.validation_episodes": "validation_episodes",
    "loop.validation_share": "validation_share",
    "loop.validation_steps": "validation_steps",
}
"""Code that both methods share reads these keys, so a run stores the settings under them."""

ALIASES = SHARED | {
    "vae.latent_size": "latent_size",
    "vae.learning_rate": "encoder_rate",
    "vae.schedule": "encoder_schedule",
    "vae.batches": "encoder_first_updates",
    "vae.batch_size": "encoder_batch_size",
    "vae.channels": "encoder_channels",
    "vae.patch": "encoder_patch",
    "vae.hidden_size": "encoder_width",
    "vae.rare_colour_power": "rare_colour_power",
    "rnn.form": "model",
    "rnn.hidden_size": "model_size",
    "rnn.number_of_gaussians": "gaussians",
    "rnn.shared_components": "shared_components",
    "rnn.learning_rate": "model_rate",
    "rnn.schedule": "model_schedule",
    "rnn.batches": "model_first_updates",
    "rnn.batch_size": "batch_size",
    "rnn.sequence_length": "sequence_length",
    "rnn.weight_decay": "model_decay",
    "rnn.reward_weight": "reward_weight",
    "rnn.termination_weight": "termination_weight",
    "rnn.discount": "discount",
    "rnn.pessimism": "pessimism",
    "rnn.value_batches": "critic_updates",
    "controller.optimiser": "optimiser",
    "controller.learning_rate": "search_rate",
    "controller.largest_lead": "largest_lead",
    "controller.population_size": "population",
    "controller.sigma": "sigma",
    "controller.number_of_samples": "dreams_per_candidate",
    "controller.max_generations": "first_generations",
    "controller.time_limit": "horizon",
    "controller.temperature": "temperature",
    "controller.hidden_size": "features",
    "controller.sample_actions": "sample_actions",
    "controller.warmup": "warmup",
    "controller.save_every": "averaged_generations",
    "loop.learning_rate_factor": "later_rate_factor",
    "loop.generations": "generations",
    "loop.half_life": "half_life",
}

PER_STEP = {
    "loop.updates_per_step": "model_updates",
    "loop.vae_updates_per_step": "encoder_updates",
}
"""These keys give a setting for each step of a round."""

RECIPE_FIELDS: dict[Key, FieldInfo] = {
    ("agent", name): field for name, field in vars(Recipe)["__pydantic_fields__"].items()
}

_HOMES = {name: key for key, name in SHARED.items()}


def key_of(name: str) -> str:
    """Where a run stores a setting."""
    return _HOMES.get(name, f"agent.{name}")


def recipe_as_yaml() -> str:
    """Each key is in a comment, since one that is set no longer follows the task."""
    lines = ["# The recipe of `wm learn`. These defaults change with the task and the budget."]
    lines += ["# A run's config.yaml has the values that it used.", "agent:"]
    older = {name: key for key, name in ALIASES.items()}
    for (_, name), field in RECIPE_FIELDS.items():
        meaning = " ".join((field.description or "").replace("`", "").split())
        meaning += f" Also {older[name]}." if name in older else ""
        lines += ["", *(f"  ## {line}" for line in textwrap.wrap(meaning, 95))]
        lines.append(f"  # {name}: {json.dumps(field.default)}")
    return "\n".join(lines) + "\n"


def updates_in_a_round(per_step: float, round_steps: int) -> int:
    return max(1, round(per_step * round_steps)) if per_step else 0


def recipe_of(config: Config) -> Recipe:
    values = config.flat()
    settings: dict[str, Any] = config.agent | {name: values[key] for key, name in SHARED.items()}
    return Recipe(**settings)


def thins_out(config: Config) -> bool:
    """Whether old rounds may lose their snapshots. From logs, any round may be the result. Without
    all episodes, one could not be learned again."""
    return not (config.offline or config.loop.store_steps)
