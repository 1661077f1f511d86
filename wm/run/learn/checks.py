"""Refuse a recipe that cannot work, before any step."""

import pkgutil

from wm import optimisers
from wm.config import Config
from wm.data.episodes import check_mirror
from wm.envs import Interface
from wm.errors import BadInput
from wm.run.learn.keys import recipe_of


def check_agent(config: Config, interface: Interface) -> None:
    recipe = recipe_of(config)
    check_mirror(recipe.mirror, interface)
    if recipe.optimiser != "low_rank":
        try:
            optimisers.named(recipe.optimiser)
        except BadInput as error:
            raise BadInput(str(error), "agent.optimiser") from None
    elif recipe.population % 2:
        raise BadInput("should be even, as low_rank makes pairs", "agent.population")
    for name in recipe.reward_terms:
        try:
            if not callable(pkgutil.resolve_name(name)):
                raise TypeError("it is no function")
        except Exception as error:
            message = f"{name} cannot be used: {type(error).__name__}: {error}"
            raise BadInput(message, "agent.reward_terms") from None
