import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from odd_envs import Fenced
from support import LEARNS_MATCH, TINY_LEARN, train

import wm
from wm.envs.actions import action_codec
from wm.envs.masks import encode_mask, made_legal
from wm.envs.menu import menu_of
from wm.paper import assembly
from wm.paper.starts import Starts
from wm.run.folder import Run
from wm.run.snapshots import read_snapshot


def played(agent, env, seed):
    (observation, info), total, over = env.reset(seed=seed), 0, False
    agent.reset()
    while not over:
        action = agent.act(observation, info or env.action_masks())
        observation, reward, _, over, info = env.step(action)
        total += reward
    return total


def test_no_illegal_move_in_a_loop_its_test_its_dream_or_its_agent(tmp_path):
    """`Fenced` fails on any. Each action is repeated, also where that has become illegal."""
    settings = {"env.id": "odd_envs:Fenced", "env.kwargs.by": "method", "env.action_repeat": 2}
    settings |= {"loop.max_rounds": 1, "loop.round_steps": 100, "loop.exploration": 0.5}
    settings |= {"vae.latent_size": None, "loop.generations": 1, "logging.report": True}
    train(tmp_path, settings | {"controller.sample_actions": True}, stage="loop")
    assert played(wm.load(tmp_path), Fenced("method"), 0) > 0
    with pytest.raises(wm.BadInput, match="needs its environment's action mask"):
        wm.load(tmp_path).act(np.zeros(1))
    assert wm.DreamEnv(tmp_path).reset(seed=0)[1]["action_mask"].shape == (3,)

    snapshot, taken = read_snapshot(tmp_path), []
    z = np.float32([[0.5, 1, -1, -1], [0.5, -1, 1, 1]])
    starts = Starts(z, 0 * z, [np.zeros((2, size), "f") for size in snapshot.model.shape.memory])
    dreamer = assembly.dreamer(snapshot.model, starts, Run(tmp_path).config().controller)
    dreamer.rnn.input.register_forward_pre_hook(lambda _, given: taken.append(given[0].clone()))
    dreamer(np.random.default_rng(0).normal(size=(8, dreamer.controller.size)), range(8))
    read = torch.cat([x.flatten(0, -2) for x in taken])  # The one-hot action, and then z.
    flags, actions = read[:, -3:], read[:, :3].argmax(-1, keepdim=True)
    chosen = flags.gather(-1, actions)[..., 0]
    assert ((chosen > 0) | (chosen == flags.amax(-1))).all() and (flags < 0).any()


def test_learn_honours_a_mask_in_info_and_walks_up_to_the_fence(tmp_path):
    results = wm.learn(Fenced, 900, output=tmp_path, overrides=TINY_LEARN, debug=True)
    assert results["real"]["mean"] > 6.3 > results["random"]["ci95"][1]
    assert played(wm.load(tmp_path), Fenced(), 0) > 6


def test_a_choice_with_an_amount_is_learned_by_both_recipes(tmp_path):
    """The best return is 10, and the middle amount gives 5."""
    settings = {"env.id": "odd_envs:Dosing", "collect.steps": 1000, "controller.time_limit": 2}
    assert train(tmp_path / "run", LEARNS_MATCH | settings)["real"]["mean"] > 7.5
    options = {
        "output": tmp_path / "learn",
        "overrides": TINY_LEARN | {"rnn.batches": 600, "agent.first_generations": 100},
        "debug": True,
    }
    assert wm.learn("odd_envs:Dosing", 900, **options)["real"]["mean"] > 7


@given(st.lists(st.booleans(), min_size=5, max_size=5), st.integers(0, 99))
def test_a_mask_in_either_convention_is_obeyed(flags, seed):
    space = spaces.MultiDiscrete([2, 3])
    codec, rng = action_codec(space), np.random.default_rng(seed)
    mask = encode_mask(codec, flags)
    assert (mask == encode_mask(codec, (np.int8(flags[:2]), np.int8(flags[2:])))).all()
    first, second = made_legal(codec, codec.from_uniform(rng.random(2)), mask, rng).astype(int)
    assert (flags[first] or not any(flags[:2])) and (flags[2 + second] or not any(flags[2:]))


def test_masks_of_dicts_of_menus_and_of_the_wrong_size():
    space = spaces.Dict(
        [("verb", spaces.Discrete(2)), ("a", spaces.Box(0, 1)), ("item", spaces.Discrete(2))]
    )
    nested = {"a": None, "item": np.int8([1, 0]), "verb": np.int8([0, 1])}
    assert encode_mask(action_codec(space), nested).tolist() == [False, True, True, False]
    menu = menu_of(action_codec(spaces.Discrete(4, start=1)), [[4], [1], [2]])
    assert encode_mask(menu, [0, 1, 1, 1]).tolist() == [True, False, True]
    with pytest.raises(wm.BadInput, match=r"has 3 flags, .* 4 choices.*action_mask=ignore"):
        encode_mask(menu, [1, 1, 1])
