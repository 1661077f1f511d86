"""Find out from the prefill whether the model needs a memory."""

import numpy as np
import torch
from torch import Tensor, nn

from wm.agent.recipe import Recipe
from wm.agent.training import Descent, descend
from wm.compute.devices import full_precision
from wm.data.sequences import Sequences
from wm.models import ActionShape
from wm.seeds import private_global_random


def needs_memory(data: Sequences, action: ActionShape, recipe: Recipe) -> bool:
    """Whether a small network predicts a step much better when it also sees the step before."""
    rng = np.random.default_rng(0)
    episodes, steps = np.unique(data.positions(rng, recipe.memory_probe_steps), axis=1)
    window = {k: torch.tensor(x) for k, x in data.windows(rng, episodes, steps, 2).items()}
    whole = window["valid"][:, 1] > window["ended"][:, 1]
    if whole.sum() < recipe.memory_probe_fewest_steps:
        return False
    order = torch.tensor(rng.permutation(int(whole.sum())))
    z, actions, rewards = (window[name][whole][order] for name in ("z", "action", "reward"))
    actions, changes = action.one_hot(actions), z.diff(dim=1)
    targets = torch.cat([changes[:, 1], rewards[:, 1:]], 1)
    targets = targets[:, targets.std(0) > 0]
    if not targets.numel():
        return False
    present = torch.cat([z[:, 1], actions[:, 1]], 1)
    both = torch.cat([present, changes[:, 0], actions[:, 0]], 1)
    without, given = (_held_out_error(x, targets, recipe) for x in (present, both))
    return without > max(given + recipe.memory_explains, recipe.memory_gain * given)


@private_global_random(0)
def _held_out_error(inputs: Tensor, targets: Tensor, recipe: Recipe) -> float:
    """As a share of the targets' variance, on the last quarter of the rows."""
    x, y = ((v - v.mean(0)) / v.std(0).clamp(min=1e-6) for v in (inputs, targets))
    known, updates = 3 * len(x) // 4, recipe.memory_probe_updates
    width = recipe.memory_probe_width
    network = nn.Sequential(nn.Linear(x.shape[1], width), nn.SiLU(), nn.Linear(width, y.shape[1]))

    def errors(rows: Tensor | slice) -> Tensor:
        with full_precision(x):
            return (network(x[rows]) - y[rows]).square().mean(0)

    losses = (
        errors(rows).mean()
        for rows in torch.randint(known, (updates, recipe.memory_probe_batch_size))
    )
    descend(
        network,
        Descent("model", updates, recipe.memory_probe_rate, recipe.memory_probe_decay),
        losses,
    )
    return float(errors(slice(known, None)).clamp(max=1).mean())
