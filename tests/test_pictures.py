"""The encoder of pictures, and the clips that it learns from."""

import shutil
from resource import RLIMIT_NOFILE, getrlimit, setrlimit

import numpy as np
import onnxruntime
import psutil
import pytest
import torch
from support import BRIEF_LEARN, SMALL_ENCODER

import wm
from wm.agent.clips import Clips, outcomes
from wm.agent.critic import critic_shape
from wm.agent.derive import recipe_for
from wm.agent.encoders import encoder_shape
from wm.agent.memory import History, HistoryShape
from wm.agent.modelling import model_shape
from wm.agent.recipe import Recipe
from wm.agent.replay import Frames, Played, Replay
from wm.agent.seeing import fit_picture, loss
from wm.config import CollectConfig, EnvConfig
from wm.data.episodes import Episode
from wm.data.table import Table
from wm.envs import probe_env
from wm.envs.making import make_env
from wm.models import ActionShape, State
from wm.models.pictures import PictureShape
from wm.run.folder import Run
from wm.run.snapshots import read_snapshot

DODGE = "wm/Dodge-v0"
BRIEF = BRIEF_LEARN | SMALL_ENCODER | {"env.time_limit": 20, "loop.round_steps": 40}
CHOICES = ActionShape(1, (3,))


def encoder_of(image, latents=12, channels=(16, 16)):
    torch.manual_seed(0)
    sizes = {"keypoints": 2, "actions": 3, "outcomes": 4}
    return PictureShape(image, 0, latents, 0, channels, 4, 64, **sizes).build()


def counting(steps, terminated):
    """Each frame shows its number, and the step from it earns that."""
    image = np.arange(steps + 1, dtype=np.uint8)[:, None, None, None].repeat(2, 2)
    image[:, :, 1] = 255
    actions = np.arange(steps, dtype=np.float32)[:, None] % 3
    return Episode({"image": image}, actions, np.arange(steps, dtype=float), terminated)


@pytest.mark.parametrize("terminated", [False, True])
def test_outcomes_are_discounted_sums(terminated):
    sums = outcomes(counting(11, terminated), [0, 0.5])
    later = [sum(0.5 ** (k - t) * k for k in range(t, 11)) for t in range(12)]
    np.testing.assert_allclose(sums[:, :2], np.stack([[*range(11), 0], later], 1))
    np.testing.assert_allclose(sums[:-1, 3], terminated * 0.5 ** np.arange(10, -1, -1))


@pytest.mark.parametrize(("steps", "terminated"), [(1, True), (3, False), (9, True), (9, False)])
def test_a_clip_stays_in_its_episode_and_short_of_a_blank_end(steps, terminated):
    played = [Played(counting(steps, terminated), 0, False)] * 2
    clips = Clips(played, CHOICES, Recipe()).draw(np.random.default_rng(0), 200, 5)
    numbers = clips["image"][:, :, 0, 0, 0].astype(int)
    assert set(numbers.flat) == set(range(steps + 1 - terminated))
    np.testing.assert_array_equal(np.diff(numbers), clips["valid"][:, 1:])
    acted = clips["acted"] > 0
    assert set(numbers[acted]) == set(range(steps))
    assert steps == 1 or (clips["action"].argmax(-1) == numbers % 3)[acted].all()


def test_the_reward_of_a_last_step_is_learned_from():
    encoder, episode = encoder_of((1, 2, 1)), counting(2, True)
    encoder.calibrate({"image": torch.from_numpy(episode.observations["image"])}, 0.5)
    clips = Clips([Played(episode, 0, False)], CHOICES, Recipe()).draw(
        np.random.default_rng(0), 2, 8
    )
    batch = {name: torch.from_numpy(x) for name, x in clips.items()} | {
        "noise": torch.zeros(2, 8, 12)
    }
    batch["outcome"].requires_grad_()
    loss(encoder.image, batch, Recipe()).backward()
    assert batch["outcome"].grad.any(-1).tolist() == [[False, True, *[False] * 6]] * 2


def bouncing(rng):
    """A ball of one pixel, and the places that it has. A large bar never moves in an episode."""
    turns = rng.uniform(0, 46, 2) + rng.uniform(0.6, 1.4, 2) * np.arange(61)[:, None]
    places = np.abs(turns % 46 - 23).round().astype(int)
    image = np.zeros((61, 32, 24, 3), np.uint8)
    image[:, 26:, : rng.integers(24)] = (0, 200, 0)
    image[np.arange(61), *places.T] = 255
    actions = rng.integers(3, size=(60, 1)).astype(np.float32)
    return Episode({"image": image}, actions, np.zeros(60), False), places


def test_it_finds_a_ball_of_one_pixel_beside_a_large_thing():
    rng, encoder = np.random.default_rng(0), encoder_of((32, 24, 3))
    episodes, places = zip(*(bouncing(rng) for _ in range(40)), strict=True)
    frames = torch.from_numpy(np.concatenate([each.observations["image"] for each in episodes]))
    encoder.calibrate({"image": frames[::5]}, 0.5)
    clips = Clips([Played(each, 0, False) for each in episodes[:30]], CHOICES, Recipe())

    def unexplained():
        """Of the ball's place in unseen episodes, by a linear map."""
        z = np.c_[encoder.encode({"image": frames})[0].detach().numpy(), np.ones(len(frames))]
        (seen, unseen), (known, truth) = (np.split(x, [30 * 61]) for x in (z, np.vstack(places)))
        return (unseen @ np.linalg.lstsq(seen, known)[0] - truth).var() / truth.var()

    before = unexplained()
    fit_picture(
        encoder.image, clips, Recipe(encoder_first_updates=400, encoder_rate=5e-3), rng, True
    )
    assert unexplained() < 0.1 < before


@pytest.mark.parametrize("image", [(1, 17, 1), (17, 3, 4), (64, 49, 3), (18, 18, 12)])
@torch.no_grad()
def test_a_picture_of_any_size_is_put_back_in_its_order(image):
    encoder, frames = encoder_of(image), torch.randint(256, (5, *image), dtype=torch.uint8)
    encoder.calibrate({"image": frames}, 0.5)
    z, _ = encoder.encode({"image": frames})
    assert z.shape == (5, 12) and encoder.image.error(z, frames).isfinite()
    encoder.image.painted = lambda _: encoder.image.in_patches(frames)
    assert (encoder.decode(z)["image"] == frames).all()


def test_the_memory_shows_a_steady_speed_as_it_is():
    shape = HistoryShape(1, 2, (0.3, 0.75, 0.9), width=2, actions=1, speeds=2)
    history, extra = History(shape, 2), torch.zeros(sum(shape.parts))
    history.persistence += 1
    for step in range(60):
        state = State(step * torch.tensor([0.5, -1.0]), extra[:0], extra[:0], extra)
        extra = history.remember(state, torch.zeros(1))
    shown = history(history.recall(state)[1])[: shape.shown]
    torch.testing.assert_close(shown, torch.tensor([0.5, -1, 0] * 2))


def test_a_replay_mirrors_the_episodes_that_it_trains_on_and_no_others():
    replay, episode = Replay([0, 2, 1]), counting(5, False)
    replay.played = [Played(episode, 0, False), Played(episode, 0, True), Played(episode, 1, False)]
    assert [played.round for played in replay.episodes()] == [0, 0, 1, 1]
    assert len(list(replay.episodes(held_out=True))) == 1
    *_, last = (played.episode for played in replay.episodes())
    np.testing.assert_array_equal(last.actions, -episode.actions % 3)
    assert (last.observations["image"] == episode.observations["image"][:, :, ::-1]).all()


def test_frames_that_were_read_stay_neither_in_memory_nor_open(tmp_path):
    table, process = Table(tmp_path), psutil.Process()
    kept = [table.add({"image": np.full((100, 10**4), n, np.uint8)}) for n in range(200)]
    before = process.memory_info().rss
    assert [block["image"].max() for block in kept] == list(range(200))
    assert process.memory_info().rss - before < 50e6
    episodes = [Episode(block, np.zeros((99, 1)), np.zeros(99), False) for block in kept]
    frames, limits = Frames([Played(x, 0, False) for x in episodes]), getrlimit(RLIMIT_NOFILE)
    setrlimit(RLIMIT_NOFILE, (process.num_fds() + 50, limits[1]))
    try:
        assert frames.spread(200)["image"][:, 0].tolist() == list(range(200))
    finally:
        setrlimit(RLIMIT_NOFILE, limits)


def test_pictures_get_the_recipe_of_vectors_and_one_key_makes_it_larger():
    vectors, pictures = (
        probe_env(EnvConfig(id="toy_envs:Match-v0", time_limit=500), CollectConfig()),
        probe_env(EnvConfig(id=DODGE, time_limit=500), CollectConfig()),
    )
    assert recipe_for(pictures, 10**5, {}) == recipe_for(vectors, 10**5, {})
    large = recipe_for(pictures, 10**5, {"scale": 4, "critic_width": 100})
    encoder, model = encoder_shape(pictures, large), model_shape(pictures, large)
    assert (encoder.channels, encoder.hidden) == ((128, 128, 256), 1024)
    assert (model.width, critic_shape(model, large).width) == (1024, 400)


@pytest.fixture(scope="module")
def dodging(tmp_path_factory):
    run = tmp_path_factory.mktemp("pictures")
    wm.learn(DODGE, 1000, output=run, overrides=BRIEF | {"loop.max_rounds": 2}, debug=True)
    return run


def test_a_run_that_goes_on_gets_the_same_agent(dodging, tmp_path):
    for rounds in (1, 2):
        own = BRIEF | {"loop.max_rounds": rounds}
        wm.learn(DODGE, 1000, output=tmp_path, overrides=own, debug=True)
    (first,), (second,) = (x.glob("loop/round-*2/*.safetensors") for x in (dodging, tmp_path))
    assert first.read_bytes() == second.read_bytes()


def test_its_export_plays_alike(dodging, tmp_path):
    wm.export(dodging, tmp_path / "agent.onnx")
    session, agent = onnxruntime.InferenceSession(tmp_path / "agent.onnx"), wm.load(dodging)
    env = make_env(Run(dodging).config().env)
    state, (seen, _) = (
        np.zeros((1, session.get_inputs()[1].shape[1]), np.float32),
        env.reset(seed=1),
    )
    for _ in range(12):
        action, state, _ = session.run(None, {"observation": np.float32([seen]), "state": state})
        assert action.item() == agent.act(seen)
        seen, *_ = env.step(action.item())
    assert np.abs(state).max() > 0
    with pytest.raises(wm.BadInput, match="it reads pictures"):
        wm.export(dodging, tmp_path / "agent.c")


def test_a_stored_mirror_of_auto_is_the_one_that_was_found(pixel_run, tmp_path):
    run = Run(shutil.copytree(pixel_run, tmp_path / "run"))
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("mirror: []", "mirror: auto"))
    record = run.stage("vae").finished()
    record.summary["mirror"] = [0, 2, 1]
    run.stage("vae").write(record)
    assert run.config().collect.mirror == [0, 2, 1] and read_snapshot(run.path).encoder
