"""Whether left and right are alike is found from the episodes."""

from types import SimpleNamespace

import numpy as np
import pytest
from test_learn import learn

from wm.data.episodes import Episode, Mirrored
from wm.extensions.symmetry import find_mirror
from wm.run.folder import Run
from wm.run.world import World

WIDTH = 7


def corridor(moves, paid, ends=(), steps=1500, seed=0):
    """A store of random walks. The picture shows the walker alone."""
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
    return SimpleNamespace(interface=interface, entries=episodes, read=lambda episode: episode)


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
    assert find_mirror(corridor(**world)) == mirror


def test_wm_learn_mirrors_the_episodes_of_every_round(tmp_path):
    small = {"env.time_limit": 60, "env.resize": [16, 16], "loop.max_rounds": 1}
    learn(tmp_path, 5000, "wm/Dodge-v0", small | {"vae.batches": 2})
    run = Run(tmp_path)
    assert run.summary("vae")["mirror"] == [0, 2, 1]
    world = World.latest(run)
    last = world.latents(run.config().collect, "cpu", False).entries[-1]
    assert world.store.rounds[last.file] == 1
    assert isinstance(last, Mirrored)
