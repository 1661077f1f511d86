"""The memory of the feed-forward model."""

import numpy as np
import pytest
import torch
from agent_parts import fitted, network, sequences

from wm.agent.imagine import predict
from wm.agent.memory import History, HistoryShape
from wm.models import State

LAGS, FADINGS = 3, (0.5, 0.9)
UNIFORM_DEVIATION = 3**-0.5


@pytest.fixture(autouse=True)
def without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def transparent(latents=2, width=2):
    """Its channels are an entry's own numbers: the news, then one action."""
    history = History(HistoryShape(width + 1, LAGS, FADINGS, width, 1), latents)
    history.reader.weight.copy_(torch.eye(width + 1))
    return history


def shown(history, z, actions):
    """`[T, ages, channels]`, at each step of one episode."""
    past, rows = torch.zeros(sum(history.shape.parts)), []
    for latent, action in zip(z, actions, strict=True):
        state = State(latent, past[:0], past[:0], past)
        rows.append(history(history.recall(state)[1]).view(history.shape.ages, -1))
        past = history.remember(state, action)
    return torch.stack(rows)


def test_lags_hold_the_latest_steps_and_traces_fade_all_earlier_ones():
    z, actions = torch.randn(12, 2), 2 * torch.rand(12, 1) - 1
    led_here = torch.cat([torch.zeros(1, 1), actions[:-1]]) / UNIFORM_DEVIATION
    entries, nothing = torch.cat([z, led_here], 1), torch.zeros(3)
    for step, found in enumerate(shown(transparent(), z, actions)):
        lags = [entries[step - age] if age <= step else nothing for age in range(LAGS)]
        earlier = list(enumerate(entries[:step].flip(0)))
        traces = [
            (1 - kept**2) ** 0.5 * sum((kept**age * entry for age, entry in earlier), nothing)
            for kept in FADINGS
        ]
        torch.testing.assert_close(found, torch.stack(lags + traces))


def test_the_news_of_a_position_is_its_speed_and_of_a_card_the_card():
    speeds, cards = torch.randn(2, 2000)
    z = torch.stack([5 + speeds.cumsum(0) / 10, cards], 1)
    history = transparent()
    history.calibrate(z[:-1], z[1:])
    first, *later = shown(history, z[:200], torch.zeros(200, 1))[:, 0, :2]
    torch.testing.assert_close(first, z[0])  # No speed is made up from a blank past.
    expected = torch.stack([speeds, cards], 1)[1:200]
    torch.testing.assert_close(torch.stack(later), expected, atol=0.15, rtol=0.15)


def test_a_long_latent_is_kept_in_few_numbers_that_each_of_its_own_reaches():
    history = transparent(latents=100, width=8)
    blank = torch.zeros(100, sum(history.shape.parts))
    assert blank.shape[1] < 100
    _, entries = history.recall(State(torch.eye(100), blank[:, :0], blank[:, :0], blank))
    assert (history(entries).norm(dim=1) > 0.05).all()


def test_candidates_that_share_a_state_each_remember_their_own_action():
    history, actions = transparent(), torch.randn(4, 5, 1)
    z, past = torch.randn(1, 5, 2), torch.randn(1, 5, sum(history.shape.parts))
    state = State(z, past[..., :0], past[..., :0], past)
    alone = torch.stack([history.remember(state[0], own) for own in actions])
    torch.testing.assert_close(history.remember(state, actions), alone)


def pushed(delay, memory):
    """The model of a number that shows the push of `delay` steps ago, and its mean error."""
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (100, 20, 1))
    z = 2 * np.pad(actions, ((0, 0), (1 + delay, 0), (0, 0)))[:, :21]
    model = network(1, memory=memory)
    experience = fitted(model, sequences(z, actions))
    steps = experience.steps(experience.draw(rng, 1000))
    dreamt = predict(model, steps.state, steps.actions, 1e-6, rng).state.z
    return model, float((dreamt - steps.next_z).abs().mean())


def test_the_memory_learns_an_action_on_its_way_and_falls_silent_where_nothing_is_hidden():
    (needed, error), (idle, plain_error) = pushed(3, "history"), pushed(0, "history")
    assert max(error, plain_error) < pushed(3, None)[1] / 4
    assert idle.history.information(0.3) < needed.history.information(0.3) / 5
