import numpy as np
import pytest
from support import train

from wm.data.episodes import EpisodeStore
from wm.data.frames import Frames
from wm.data.latents import Latents
from wm.data.sequences import encode
from wm.errors import BadInput
from wm.models.weights import frozen
from wm.run.folder import Run
from wm.run.world import World
from wm.seeds import Purpose, seeds

COUNTER = {"env.id": "toy_envs:Counter-v0", "env.time_limit": 12, "collect.policy": "uniform"}


@pytest.mark.parametrize("repeat", [1, 3])
def test_frames_actions_rewards_and_endings_line_up(tmp_path, repeat):
    train(tmp_path, COUNTER | {"env.action_repeat": repeat}, stage="collect")
    store = EpisodeStore(tmp_path / "collect")
    assert sum(entry.steps for entry in store.entries) == 400
    assert {entry.terminated for entry in store.entries} == {True, False}
    for entry in store.entries:
        episode = store.read(entry)
        image, (times, last_actions, ends) = (
            episode.observations["image"],
            episode.observations["vector"].T,
        )
        assert image.dtype == np.uint8
        assert (
            list(times) == list(image[:, 0, 0, 0]) == [*range(0, entry.steps, repeat), entry.steps]
        )
        assert list(episode.actions[:, 0]) == list(last_actions[1:])
        spans = zip(times[:-1].astype(int), times[1:].astype(int), last_actions[1:], strict=True)
        assert list(episode.rewards) == [
            sum(10 * t + action for t in range(a + 1, b + 1)) for a, b, action in spans
        ]
        assert episode.terminated == (times[-1] == ends[0])


def test_both_models_learn_from_mirrored_episodes_and_validate_on_real_ones(tmp_path):
    train(tmp_path, {"env.id": "wm/Dodge-v0"}, stage="vae")
    run, collected = Run(tmp_path), (tmp_path / "collect/stage.json").read_bytes()
    plain = run.summary("vae")["distinct_frames"]
    train(tmp_path, {"env.id": "wm/Dodge-v0", "collect.mirror": [0, 2, 1]}, stage="rnn")
    assert (tmp_path / "collect/stage.json").read_bytes() == collected
    assert run.summary("vae")["distinct_frames"] > 1.5 * plain

    world, settings = World(run), run.config().collect
    training, held_out = (world.latents(settings, "cpu", held) for held in (False, True))
    assert (training.entries[::2], held_out.entries) == world.store.split(settings.validation_share)
    episode, rows = world.store.read(training.entries[0]), slice(*training.first_rows[1:3])
    flipped = {"image": np.flip(episode.observations["image"], 2).copy()}
    mean, _ = encode(frozen(world.vae), flipped)
    np.testing.assert_allclose(training.columns["mean"][rows], mean, atol=1e-5)
    assert episode.actions.any()
    assert list(training.columns["action"][rows][:-1]) == list(-episode.actions % 3)
    other = World(run).latents(settings.model_copy(update={"mirror": [1, 0, 2]}), "cpu", False)
    assert not set(other.files) & set(training.files)


def test_windows_line_up_and_never_span_two_episodes(tmp_path):
    train(tmp_path, COUNTER, stage="vae")
    store, vae = EpisodeStore(tmp_path / "collect"), frozen(World(Run(tmp_path)).vae)
    latents, rng = Latents(store, store.entries, vae, tmp_path / "cache"), np.random.default_rng(0)
    episodes, starts = latents.positions(rng, 200, lead=2)
    batch, again = (latents.windows(rng, episodes, starts, 5) for _ in range(2))
    assert not np.array_equal(batch["z"], again["z"])
    for row, (index, start) in enumerate(zip(episodes, starts, strict=True)):
        episode = store.read(store.entries[index])
        count = min(5, len(episode.actions) - start)
        assert list(batch["valid"][row]) == [1] * count + [0] * (5 - count)
        assert list(batch["reward"][row, :count]) == list(episode.rewards[start : start + count])
        assert list(batch["action"][row, :count, 0]) == list(
            episode.actions[start : start + count, 0]
        )
        ends_here = episode.terminated and start + count == len(episode.actions)
        assert list(np.flatnonzero(batch["ended"][row])) == [count - 1] * bool(ends_here)
        mean, std = (x[start : start + count + 1] for x in encode(vae, episode.observations))
        assert (np.abs(batch["z"][row, : count + 1] - mean) < 6 * std).all()


def test_every_real_step_is_counted_and_seeds_are_disjoint(tmp_path):
    tally = tmp_path / "tally"
    results = train(tmp_path / "run", COUNTER | {"env.kwargs": {"tally": str(tally)}})
    used = [int(line.split()[0]) for line in tally.read_text().splitlines()]
    before, tested = used[: results["real_steps"]], used[results["real_steps"] :]
    assert results["real_steps"] > 400
    assert set(tested) == set(seeds(0, Purpose.TEST, count=5))
    assert not set(before) & set(tested)
    assert not set(before[:400]) & set(before[400:])


def test_duplicate_frames_are_dropped(tmp_path):
    train(tmp_path, {"env.id": "toy_envs:Target-v0"}, stage="collect")
    store = EpisodeStore(tmp_path / "collect")
    assert Frames(store, store.entries, tmp_path).count == 2


def test_too_few_episodes_get_a_message_and_three_are_enough(tmp_path):
    match = {"env.id": "toy_envs:Match-v0", "env.time_limit": 20}
    with pytest.raises(BadInput, match=r"collect.steps: should be greater than or equal to 1"):
        train(tmp_path / "none", match | {"collect.steps": 0})
    with pytest.raises(BadInput, match="1 episode was collected, and training needs at least 2"):
        train(tmp_path / "one", match | {"collect.steps": 20})
    assert train(tmp_path / "three", match | {"collect.steps": 60, "logging.report": True})["real"]
    training, validation = EpisodeStore(tmp_path / "three" / "collect").split(0.05)
    assert (len(training), len(validation), set(training) & set(validation)) == (2, 1, set())


@pytest.mark.parametrize(
    ("policy", "low", "high"),
    [("uniform", -0.1, 0.1), ("held", 0.5, 0.7), ("correlated", 0.7, 0.85)],
)
def test_explorers_cover_the_actions_and_persist_as_asked(tmp_path, policy, low, high):
    settings = {"env.id": "toy_envs:Target-v0", "collect.policy": policy, "collect.steps": 2000}
    train(tmp_path, settings, stage="collect")
    store = EpisodeStore(tmp_path / "collect")
    x = np.concatenate([store.read(entry).actions[:, 0] for entry in store.entries])
    assert low < np.corrcoef(x[:-1], x[1:])[0, 1] < high
    assert np.histogram(x, 4, (-1, 1))[0].min() > 350


def test_patience_warns_where_no_reward_is_positive(tmp_path, caplog):
    train(tmp_path, {"env.id": "Pendulum-v1", "collect.patience": 5}, stage="collect")
    assert {entry.steps for entry in EpisodeStore(tmp_path / "collect").entries} == {5}
    assert "collect.patience" in caplog.text
