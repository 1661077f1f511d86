"""Episodes and networks for the tests of the agent's modules, without an environment."""

import numpy as np
import torch

from wm.agent.encoded import Encoded
from wm.agent.memory import HistoryShape
from wm.agent.model import FeedForwardShape
from wm.agent.modelling import fit_model
from wm.agent.recipe import Recipe
from wm.agent.replay import Replay
from wm.models import ActionShape, RnnShape

PUSH = ActionShape(1)


def sequences(z, actions=None, rewards=None, terminated=False):
    """Each has an entry for each episode: `[T + 1, Z]`, `[T, A]` and `[T]`."""
    lengths = np.array([len(own) - 1 for own in z])
    actions = [np.zeros((n, 1)) for n in lengths] if actions is None else actions
    rewards = [np.zeros(n) for n in lengths] if rewards is None else rewards
    columns = {
        "mean": z,
        "action": [np.pad(own, ((0, 1), (0, 0))) for own in actions],
        "reward": [np.append(own, 0) for own in rewards],
    }
    columns = {name: np.concatenate(x).astype(np.float32) for name, x in columns.items()}
    z = columns.pop("mean")
    columns["mark"] = np.unique(z, axis=0, return_inverse=True)[1]
    return Encoded(torch.tensor(z), columns, lengths, np.broadcast_to(terminated, lengths.shape))


def trusting(trust):
    return torch.tensor(trust, dtype=torch.float64)


def network(latents, action=PUSH, memory=None, categories=()):
    """An untrained model, whose `memory` is None, `history` or `lstm`."""
    torch.manual_seed(0)
    if memory == "lstm":
        return RnnShape(latents, action, 12, 3).build().requires_grad_(False)
    history = HistoryShape(4, 4, (0.8,), latents, action.features) if memory else None
    shape = FeedForwardShape(latents, action, 32, history=history, categories=categories)
    return shape.build().requires_grad_(False)


@torch.no_grad()
def fitted(model, data, updates=300):
    """Returns the steps that it has learned from."""
    rng, replay = np.random.default_rng(0), Replay()
    replay.training = data
    data.calibrate(model, rng, fresh=True)
    recipe = Recipe(model_first_updates=updates, model_rate=0.03, batch_size=8, sequence_length=32)
    return fit_model(model, replay, recipe, rng, fresh=True)[0]
