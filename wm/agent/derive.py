"""The settings that follow from the spaces and the budget."""

import math
from typing import Any

from wm.agent.encoders import compresses, encoder_shape
from wm.agent.recipe import Recipe
from wm.config.schema import PlantConfig
from wm.data.episodes import FEWEST_EPISODES
from wm.envs import Interface

Settings = dict[str, Any]

_CHOICES = {"exploration": [0, 0.6], "exploration_skew": 4}
"""A random choice undoes the controller's, so most episodes get few."""
_MIXED_ACTIONS = {"exploration": [0, 0.5]}
_FROM_LOGS = {
    "rounds": 8,
    "largest_reach": 5,  # Far from the logged actions, all models may make the same mistake.
    "held_out_share": 0.4,  # The verdict comes from these alone.
    "encoder_updates": 0,
    "model_updates": 10,  # No new data come.
    "later_rate_factor": 0.02,
}
_CAUTIOUS = {"novelty": 0, "first_generations": 10, "prefill_correlation": 0.5}
"""Round 0 keeps to the baseline, so its generations only pace the critic."""
_FOR_A_PLANT = {
    "model": "arx",
    "model_size": 64,
    "trust": 1,  # Near a baseline, a critic's errors are larger than what one action changes.
    "horizon": 20,
    "critic_width": 128,
    "critic_first_updates": 200,
    "critic_updates": 100,
    "features": 256,
    "generations": 25,
    "search_rate": 0.12,
}


def recipe_for(
    interface: Interface,
    steps: int,
    own: Settings,
    offline: bool = False,
    plant: PlantConfig = PlantConfig(),  # noqa: B008  (It is frozen.)
) -> Recipe:
    """`own` settings stay as they are. `steps` are the budget, or `offline` those of the logs."""
    derived = _for_spaces(interface, Recipe(**own))
    plain = not compresses(interface, Recipe(**own))
    if offline or plant.guarded:
        derived |= _CAUTIOUS | (_FOR_A_PLANT if plain else {})
    elif plant.max_change and plain:
        derived["model"] = "arx"  # It shows the last action, which the next one is tied to.
    if offline:
        derived |= _FROM_LOGS | _for_logs(steps, plain)
    else:
        derived |= _for_budget(interface, Recipe(**derived | own), own, steps)
    return Recipe(**derived | own)


def _for_spaces(interface: Interface, recipe: Recipe) -> Settings:
    values: Settings = {}
    choices = len(interface.action.categories)
    amounts = interface.action.size - choices
    pairs = round(recipe.population_per_root * math.sqrt(amounts) / 2)
    values["population"] = max(recipe.population, 2 * pairs)
    if choices:
        values |= _MIXED_ACTIONS if amounts else _CHOICES
    return values


def _for_logs(steps: int, plain: bool) -> Settings:
    """More passes over a plant's logs would learn their noise, which hides a faint test signal."""
    if not plain:
        return {"model_first_updates": _within(1000, steps // 5), "pessimism": 0.5, "critics": 2}
    updates = _within(800, steps // 12)
    return {"model_first_updates": updates, "member_updates": min(3 * updates // 8, 1000)}


def _within(least: int, updates: int) -> int:
    return min(max(updates, least), 6000)


def _for_budget(interface: Interface, recipe: Recipe, own: Settings, steps: int) -> Settings:
    limit = interface.time_limit
    largest = max(1, int(recipe.largest_round_share * steps))
    short_episodes = int(recipe.short_episode_share * steps / limit)
    slowness = math.hypot(1, encoder_shape(interface, recipe).latents / recipe.slow_latents)
    rounds = recipe.rounds or recipe.rounds_per_root * math.sqrt(steps) / slowness
    length = min(math.ceil(steps / rounds), steps if recipe.rounds else largest)
    if short_episodes:  # A round's end cuts an episode, and its late states would go unseen.
        length = limit * max(1, round(length / limit))
    curious = recipe.novelty_share * steps / interface.action_repeat
    values: Settings = {"round_steps": length, "novelty_decisions": math.ceil(curious)}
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
