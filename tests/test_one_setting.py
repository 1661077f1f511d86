"""The recipe follows the kind of the spaces, and only its effort follows their size."""

from dataclasses import replace

import pytest

from wm.agent.derive import recipe_for
from wm.agent.encoders import compresses
from wm.agent.modelling import model_shape
from wm.config import CollectConfig, EnvConfig
from wm.envs import probe_env


@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize("discrete", [False, True])
def test_vectors_and_actions_of_any_size_get_the_same_recipe_and_model(discrete, offline):
    recipes, kind = [], "arx" if offline else "feed_forward"
    for numbers in (3, 30, 100, 600):
        for actions in (1, 2, 7, 70):
            sizes = {"numbers": numbers, "actions": actions + discrete, "discrete": discrete}
            interface = probe_env(EnvConfig(id="toy_envs:Sized-v0", kwargs=sizes), CollectConfig())
            recipes.append(recipe := recipe_for(interface, 10**5, {}, offline))
            model = model_shape(interface, recipe)
            assert not compresses(interface, recipe)
            assert (model.kind, model.latents) == (kind, numbers) and any(model.memory)
    lengths = [recipe.round_steps for recipe in recipes]  # Slower rounds are fewer.
    assert lengths == sorted(lengths)
    populations = [512] * 4 if discrete else [512, 512, 952, 3012]
    assert [recipe.population for recipe in recipes] == populations * 4
    alike = [replace(recipe, round_steps=lengths[0], population=512) for recipe in recipes]
    assert alike == [recipes[0]] * 16
