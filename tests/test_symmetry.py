"""Whether left and right are alike is found from the episodes."""

from types import SimpleNamespace

import numpy as np
import pytest
from test_learn import learn

from wm.agent.recipe import Recipe
from wm.agent.replay import Played, Replay
from wm.agent.symmetry import found_mirror
from wm.data.episodes import Episode
from wm.run.folder import Run
from wm.run.history import round_folder
from wm.run.stage import StageFolder

WIDTH = 7


def corridor(moves, paid, ends=(), steps=1500, seed=0):
    """Random walks, and their interface. The picture shows the walker alone."""
    rng, episodes = np.random.default_rng(seed), []
    while sum(len(episode.actions) for episode in episodes) < steps:
        places, actions = [WIDTH // 2], []
        while len(actions) < 30 and places[-1] not in ends:
            actions.append(rng.integers(len(moves)))
            places.append(np.clip(places[-1] + moves[actions[-1]], 0, WIDTH - 1))
        image = 255 * np.eye(WIDTH, dtype=np.uint8)[places][:, None, :, None]
        rewards, actions = np.isin(places[1:], paid) * 1.0, np.array(actions, np.float32)[:, None]
        episodes.append(Episode({"image": image}, actions, rewards, places[-1] in ends))
    interface = SimpleNamespace(
        observation=SimpleNamespace(image_shape=(1, WIDTH, 1), vector_size=0),
        action=SimpleNamespace(size=1, categories=(len(moves),)),
    )
    return episodes, interface


@pytest.mark.parametrize(
    ("world", "mirror"),
    [
        ({"moves": (0, -1, 1), "paid": (0, 6)}, [0, 2, 1]),
        ({"moves": (1, 0, -1), "paid": (3,), "ends": (0, 6)}, [2, 1, 0]),
        ({"moves": (0, -1, 1), "paid": (6,)}, []),
        ({"moves": (0, -1, 1), "paid": (6,), "ends": (0, 6)}, []),
        ({"moves": (0, -1, 1), "paid": (3,), "ends": (0,)}, []),
        ({"moves": (0, -1, 1), "paid": ()}, []),
        ({"moves": (0, -1, 2), "paid": (3,)}, []),
        ({"moves": (0, -1, 1), "paid": (0, 6), "steps": 500}, []),
    ],
    ids=["alike", "ending", "one goal", "one last", "one pit", "unpaid", "uneven", "too few"],
)
def test_a_mirror_is_found_only_where_moves_rewards_and_endings_bear_it_out(world, mirror):
    assert found_mirror(*corridor(**world), Recipe()) == mirror


def test_a_replay_mirrors_the_episodes_that_it_trains_on_and_no_others():
    (first, second, third, *_), _ = corridor((0, -1, 1), (0, 6))
    replay = Replay()
    replay.played = [Played(first, 0, False), Played(second, 0, True), Played(third, 1, False)]
    replay.mirror = [0, 2, 1]
    assert [played.round for played in replay.episodes()] == [0, 0, 1, 1]
    assert len(list(replay.episodes(held_out=True))) == 1
    *_, last = (played.episode for played in replay.episodes())
    np.testing.assert_array_equal(last.actions, -third.actions % 3)
    np.testing.assert_array_equal(
        last.observations["image"], third.observations["image"][:, :, ::-1]
    )


def test_wm_learn_mirrors_the_episodes_of_every_round(tmp_path):
    small = {"env.time_limit": 60, "env.resize": [16, 16], "loop.max_rounds": 1}
    learn(
        tmp_path,
        5000,
        "wm/Dodge-v0",
        small | {"vae.form": "vae", "vae.batches": 2, "agent.encoder_updates": 0},
    )
    rounds = (StageFolder(round_folder(Run(tmp_path), n)).finished() for n in (0, 1))
    assert [record.summary["mirror"] for record in rounds] == [[0, 2, 1]] * 2
