"""An agent that needs its memory, on an observation of categories, in each of the tools."""

import numpy as np
import onnxruntime
import pygame
import pytest
from support import TINY_LEARN, results

import wm
from wm.tools.play import Player

SEEN = np.random.default_rng(0).integers([3, 2], size=(20, 2))


@pytest.fixture(scope="module")
def recall(tmp_path_factory):
    run = tmp_path_factory.mktemp("recall") / "run"
    own = TINY_LEARN | {"collect.steps": 1000, "agent.model_first_updates": 400}
    own |= {"agent.discount": 0.5, "agent.novelty": 0, "loop.max_rounds": 2}
    wm.learn("toy_envs:Recall-v0", 2500, output=run, overrides=own, debug=True)
    return run


def cards(dreamt):
    """Of observations `[..., 5]`, whose two entries must be whole."""
    np.testing.assert_allclose(dreamt, dreamt.round(), atol=1e-4)
    for entry in np.split(dreamt.round(), [3], -1):
        assert (np.sort(entry)[..., -1] == 1).all() and (np.abs(entry).sum(-1) == 1).all()
    return dreamt[..., :3].argmax(-1)


def test_it_learns_to_name_the_card_before(recall):
    assert results(recall)["real"]["mean"] > 18 > 9 > results(recall)["random"]["mean"]


def test_predict_and_onnx_carry_the_memory_as_act_does(recall, tmp_path):
    wm.export(recall, tmp_path / "agent.onnx")
    agent, session = wm.load(recall), onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    state, own_state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32), None
    actions = []
    for seen in SEEN:
        exported, state, _ = session.run(None, {"observation": np.float32([seen]), "state": state})
        predicted, own_state = agent.predict(seen, own_state)
        actions.append(agent.act(seen))
        assert exported.item() == predicted == actions[-1]
    assert np.mean(actions[1:] == SEEN[:-1, 0]) > 0.9


@pytest.mark.parametrize(("offset", "total"), [(0, 19), (1, 0)])
def test_the_dream_deals_whole_cards_and_pays_for_the_one_before(recall, offset, total):
    dream = wm.DreamEnv(recall)
    dealt, rewards = [0, cards(dream.reset(seed=0)[0])], []
    for _ in range(20):
        seen, reward, *_ = dream.step((dealt[-2] + offset) % 3)
        dealt.append(cards(seen))
        rewards.append(reward)
    assert sum(rewards[1:]) == pytest.approx(total, abs=3)


def test_each_of_a_batch_of_dreams_has_its_own_memory(recall):
    dreams = wm.DreamVectorEnv(recall, 200)
    dealt, rewards = [np.zeros(200, int), cards(dreams.reset(seed=0)[0])], []
    for _ in range(10):
        seen, reward, *_ = dreams.step(dealt[-2])
        dealt.append(cards(seen))
        rewards.append(reward)
    assert np.mean(rewards[1:]) == pytest.approx(1, abs=0.15)
    assert np.bincount(np.ravel(dealt[2:])) / 2000 == pytest.approx([1 / 3] * 3, abs=0.06)


def test_what_if_reads_the_history(recall):
    model = wm.WorldModel(recall)
    for card in range(3):
        history = [[1, 0], [card, 1], [0, 0]]
        futures = [model.predict(history, [0, 1], [action]) for action in range(3)]
        assert [x.rewards[0] for x in futures] == pytest.approx(np.eye(3)[card], abs=0.25)
        assert futures[0].observations[0] == pytest.approx([1 / 3] * 3 + [1 / 2] * 2, abs=0.15)


def test_the_controller_takes_over_in_play_with_its_memory(recall):
    pygame.display.init()
    player = Player(recall, None, [])
    player.handle(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_c))
    for _ in range(20):
        player.advance()
    pygame.quit()
    assert player.last_return > 15
