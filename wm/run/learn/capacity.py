"""The least that a run of `wm learn` holds in memory and on disk."""

import math

from wm.agent.controller import controller_shape
from wm.agent.encoders import compresses, encoder_shape
from wm.agent.modelling import model_shape
from wm.config import Config
from wm.envs import Interface
from wm.run.learn.keys import recipe_of, thins_out

Needs = dict[str, int]
"""Numbers of four bytes, by the key that decides most about them."""

_COPIES_TO_TRAIN = 4
"""Of a network's weights: with gradients and Adam's moments."""


def needs(config: Config, interface: Interface) -> tuple[Needs, Needs, Needs]:
    """In memory, on a GPU and on disk."""
    recipe, limits = recipe_of(config), config.loop.limits
    encoder, pictures = encoder_shape(interface, recipe), compresses(interface, recipe)
    model = model_shape(interface, recipe)
    controller = controller_shape(model, recipe)
    rounds = min(limits.rounds, (limits.steps - config.collect.steps) / recipe.round_steps)
    if limits.seconds < math.inf or limits.target < math.inf:  # They may end it at any round.
        rounds = 1
    later = 0 if config.offline else int(max(rounds, 1)) * recipe.round_steps
    later = min(later, config.loop.store_steps or later)
    key = "loop.max_steps" if later > config.collect.steps else "collect.steps"
    decisions = (config.collect.steps + later) // interface.action_repeat
    frame = (math.prod(encoder.image or [0]) + 4 * encoder.vector) // 4
    width, batch = controller.widths[-2], recipe.batch_size * recipe.sequence_length
    weights = 4 * (recipe.scale * recipe.model_size) ** 2
    candidate = 8 if recipe.optimiser == "low_rank" else controller.size  # A shift, or all weights.
    memory = {
        key: decisions * 2 * (encoder.latents + interface.action.size + 1),
        "agent.model_size": _COPIES_TO_TRAIN * weights,
        "agent.batch_size": batch * 4 * recipe.scale * recipe.model_size,
        "agent.critic_width": _COPIES_TO_TRAIN * (recipe.scale * recipe.critic_width) ** 2,
        "agent.critic_batch_size": recipe.critic_batch_size * recipe.target_updates * width,
        "agent.working_steps": min(recipe.working_steps, decisions) * sum(model.memory),
        "agent.features": width * (recipe.regression_starts + 3 * width),
        "agent.population": recipe.population * candidate,
        "agent.horizon": recipe.horizon * recipe.dreams_per_task * encoder.latents,
    }
    on_a_gpu = {"agent.model_size": memory["agent.model_size"], key: memory[key] // 2}
    if pictures and encoder.image:
        cells = math.prod(encoder.image[:2]) // encoder.patch**2
        coarse = cells // 4 ** (len(encoder.channels) - 1) * encoder.channels[-1]
        frames = recipe.scale * recipe.encoder_batch_size
        of_encoder = {
            "agent.encoder_width": _COPIES_TO_TRAIN * 2 * coarse * encoder.hidden,
            "agent.encoder_batch_size": frames * cells * encoder.channels[0],
        }
        memory, on_a_gpu = memory | of_encoder, on_a_gpu | of_encoder
    all_stay = not (thins_out(config) and recipe.validation_share)
    snapshots = int(max(rounds, 1) if all_stay else 1) * (weights + controller.size)
    disk = {key: decisions * (1 + frame * pictures), "agent.model_size": snapshots}
    return memory, on_a_gpu, disk
