"""The settings that follow from the spaces and the budget."""

import math
from typing import Any

from wm.agent.encoders import compresses, encoder_shape
from wm.agent.recipe import Recipe
from wm.data.episodes import FEWEST_EPISODES, can_mirror
from wm.envs import Interface

Settings = dict[str, Any]

_CHOICES = {"exploration": [0, 0.2], "sigma": 1.2, "search_rate": 0.12}
"""A mutation counts only if it changes a choice. Such large ones would bias an amount."""
_MIXED_ACTIONS = {"exploration": [0, 0.5]}
_LARGE_BODY = {"horizon": 3, "generations": 50, "model_updates": 350}
_WIDE_CONTROLLER = {"features": 1024, "sigma": 0.6, "dreams_per_task": 384}
_COMPRESSED = {
    "rounds": 24,
    "prefill_share": 0.4,  # An action shows only faintly, and best where it ignores the picture.
    "prefill_hold": 8,
    "validation_share": 0.005,
    "half_life": 7.5,
    "later_rate_factor": 0.5,
    "model_size": 192,
    "model_first_updates": 3000,
    "model_updates": 450,
    "batch_size": 32,
    "sequence_length": 40,
    "model_rate": 0.004,
    "model_decay": 0.15,
    "reward_weight": 5,
    "termination_weight": 20,
    "discount": 0.98,
    "critic_updates": 1000,
    "horizon": 2,  # Dreams of pictures are rough.
    "temperature": 1,
    "warmup": 32,
    "features": 1024,
    "search_rate": 0.01,
    "first_generations": 200,
    "generations": 400,
    "regression_starts": 16_384,
    "dreams_per_task": 384,
}
_COMPRESSED_CHOICES = {"exploration": [0.03, 0.17], "largest_lead": 30}
"""In so short a dream most pairs choose alike, so a usual lead is many mean leads."""
_LOOKING_AHEAD = {"look_ahead": True, "features": None, "generations": 250}
_FROM_LOGS = {
    "rounds": 25,
    "held_out_share": 0.1,
    "encoder_updates": 0,
    "model_updates": 10,  # No new data come, so the rounds mostly improve the critic.
    "later_rate_factor": 0.02,
    "pessimism": 0.5,
    "critic_view_share": 1 / 8,
    "critic_fewest_dreams": 1000,
}


def recipe_for(interface: Interface, steps: int, own: Settings, offline: bool = False) -> Recipe:
    """`own` settings stay as they are. `steps` are the budget, or `offline` those of the logs."""
    derived = _for_spaces(interface, Recipe(**own), own, offline)
    if offline:
        derived |= _FROM_LOGS | {"model_first_updates": min(max(steps // 5, 1000), 6000)}
    else:
        derived |= _for_budget(interface, Recipe(**derived | own), own, steps)
    return Recipe(**derived | own)


def _for_spaces(interface: Interface, recipe: Recipe, own: Settings, offline: bool) -> Settings:
    action = interface.action
    only_choices = len(action.categories) == action.size
    latents = encoder_shape(interface, recipe).latents
    values: Settings = {"mirror": "auto" if can_mirror(interface) else []}
    if action.categories:
        values |= _CHOICES if only_choices else _MIXED_ACTIONS
    if compresses(interface, recipe):
        values |= _COMPRESSED | (_COMPRESSED_CHOICES if only_choices else {})
        few = only_choices and math.prod(action.categories) <= recipe.few_choices
        if few and own.get("look_ahead", True) and recipe.model != "feed_forward":
            values |= _LOOKING_AHEAD
        return values
    width = max(1, latents / recipe.narrow_latent)
    values |= {"rounds": round(recipe.rounds / math.sqrt(width)), "encoder_updates": 0}
    if not action.categories:
        large = latents > recipe.simple_body
        # Without new steps to correct the model, a wider controller only finds more of its faults.
        wide = (large or action.size > 1) and not offline
        values |= (_LARGE_BODY if large or wide else {}) | (_WIDE_CONTROLLER if wide else {})
    return values


def _for_budget(interface: Interface, recipe: Recipe, own: Settings, steps: int) -> Settings:
    limit = interface.time_limit
    largest = max(1, int(recipe.largest_round_share * steps))
    short_episodes = int(recipe.short_episode_share * steps / limit)
    length = max(min(recipe.shortest_round, largest), math.ceil(steps / recipe.rounds))
    if short_episodes:  # A round's end cuts an episode, and its late states would go unseen.
        length = limit * math.ceil(length / limit)
    values: Settings = {"round_steps": length}
    if "validation_episodes" not in own:
        episodes = min(recipe.validation_episodes, max(1, short_episodes))
        values["validation_episodes"] = episodes
        if limit > largest:
            values["validation_steps"] = largest
    return values


def prefill_steps(interface: Interface, recipe: Recipe, steps: int) -> int:
    """Where the budget allows, they hold a whole episode, and more."""
    wanted = recipe.round_steps + max(interface.time_limit, recipe.round_steps)
    affordable = min(wanted, int(recipe.largest_prefill_share * steps))
    return max(math.ceil(recipe.prefill_share * steps), affordable, FEWEST_EPISODES)


def short_test_steps(interface: Interface, recipe: Recipe, steps: int) -> int:
    wanted = max(recipe.test_episodes * interface.time_limit, int(recipe.least_test_share * steps))
    return min(wanted, int(recipe.test_share * steps))
