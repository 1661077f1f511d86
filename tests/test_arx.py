"""The model of a plant, on logs whose actions were mostly feedback."""

import numpy as np
import torch
from agent_parts import PUSH, fitted, sequences

from wm.agent.arx import ArxShape
from wm.agent.memory import HistoryShape


def effect_of_a_push(change, operator):
    """What a model of such logs expects of 0.1 more than the operator gave."""
    rng = np.random.default_rng(0)
    z, actions = np.zeros((30, 61, 2)), np.zeros((30, 60, 1))
    for step in range(60):
        now = z[:, step]
        actions[:, step, 0] = operator(now) + rng.normal(0, 0.05, 30)
        z[:, step + 1] = np.c_[change(now, actions[:, step, 0]), rng.normal(0, 1, 30)]
    torch.manual_seed(0)
    model = ArxShape(2, PUSH, 32, history=HistoryShape(4, 3, (0.8,), 2, 1), clone_width=32).build()
    fitted(model.requires_grad_(False), sequences(z, actions), 1000)
    z, actions = torch.tensor(z[:, :-1]).float(), torch.tensor(actions).float()
    states = model.states_along(z, actions)
    more, same = (model(model.features(states), x)[0] for x in (actions + 0.1, actions))
    return float(((more - same) * model.step_scale)[..., 0].median())


def test_a_faint_test_signal_shows_what_an_action_does_despite_feedback():
    """The operator opens up for a load that raises the level by more than the opening lowers it."""

    def load(z):
        return np.abs(z[:, 1]).clip(0, 1)

    effect = effect_of_a_push(
        lambda z, push: 0.8 * z[:, 0] + 0.5 * load(z) - 0.4 * push, lambda z: 0.8 * load(z)
    )
    assert -0.06 < effect < -0.02
