"""How observations are read, and the check of what is stored."""

import logging

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from support import train

import wm
from wm.config import CollectConfig, EnvConfig
from wm.data.episodes import EpisodeStore
from wm.envs import probe_env, reading


def codec_of(space, *samples, **settings):
    return reading.observation_codec(space, samples, EnvConfig(**settings))


def shown(view, **others):
    return {"env.id": "odd_envs:Shown", "env.kwargs.view": view} | others


def stored(run, name):
    store = EpisodeStore(run / "collect")
    return np.concatenate([store.read(entry).observations[name] for entry in store.entries])


@pytest.mark.parametrize("view", ["table", "even_table", "faint_table", "stacked_table", "symbols"])
def test_tables_and_symbols_are_vectors(tmp_path, view):
    train(tmp_path, shown(view), stage="collect")
    assert len(np.unique(stored(tmp_path, "vector"), axis=0)) == (16 if "stacked" in view else 8)


@pytest.mark.parametrize("view", ["depth", "far_depth", "rgbd", "noisy", "photograph"])
def test_what_moves_in_a_picture_stands_out(tmp_path, view):
    train(tmp_path, shown(view), stage="collect")
    frames = stored(tmp_path, "image")
    assert len(np.unique(frames, axis=0)) == 8
    assert np.ptp(frames, axis=0).max() > 100


def test_a_stack_of_colour_frames_becomes_channels(tmp_path, caplog):
    caplog.set_level(logging.INFO, "wm")
    wrappers = [{"FrameStackObservation": {"stack_size": 2}}, "gymnasium.wrappers:OrderEnforcing"]
    train(tmp_path, shown("photograph", **{"env.wrappers": wrappers}), stage="collect")
    frames = stored(tmp_path, "image")
    np.testing.assert_array_equal(frames[1:11, ..., :3], frames[:10, ..., 3:])
    assert "observation: an image 24 x 24 x 6 (from 2 x 24 x 24 x 3)" in caplog.text


def test_text_is_left_out_with_a_notice(tmp_path, caplog):
    train(tmp_path, shown("worded"), stage="collect")
    assert stored(tmp_path, "vector").shape[1] == 8
    assert "'order' is text, and is left out" in caplog.text


@pytest.mark.parametrize(
    ("settings", "cause", "remedy"),
    [
        (shown("offset"), "number 0 of 'observation' is too large for float32", None),
        (shown("late"), "changes by less than its 256 levels show", [0.5, 0.501]),
        (shown("photograph", **{"env.crop": [0, 8, 0, 24]}), "Check env.crop", None),
    ],
)
def test_a_loss_stops_the_run_before_training(tmp_path, caplog, settings, cause, remedy):
    for _ in range(2):
        with pytest.raises(wm.BadInput, match=cause):
            train(tmp_path, settings)
    assert not (tmp_path / "vae").exists()
    choice = remedy or ("image" if "env.crop" in settings else "vector")
    train(tmp_path, settings | {"env.read.observation": choice}, stage="collect")
    assert (cause in caplog.text) != bool(remedy)


def test_a_run_goes_on_reading_as_it_began(tmp_path, monkeypatch):
    """As does one that an earlier release, with other rules, has made."""
    with monkeypatch.context() as patch:
        patch.setattr(reading, "_LARGEST_SYMBOL", 0)
        train(tmp_path, shown("symbols"), stage="collect")
    assert (
        probe_env(
            EnvConfig(id="odd_envs:Shown", kwargs={"view": "symbols"}), CollectConfig()
        ).observation.size
        is None
    )
    assert train(tmp_path, shown("symbols", **{"collect.steps": 500}))["real_steps"] > 500
    assert len(stored(tmp_path, "image")) > 500
    assert wm.evaluate(tmp_path, episodes=1, debug=True)["real"]["episodes"] == 1


@given(
    *[st.integers(8, 90)] * 2, st.sampled_from([1, 3, 4]), *[st.booleans()] * 2, st.integers(0, 3)
)
def test_one_picture_in_any_form_gives_one_frame(height, width, channels, first, floats, stack):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, channels), dtype=np.uint8)
    plain = codec_of(spaces.Box(0, 255, pixels.shape, np.uint8), pixels).encode(pixels)["image"]
    other = np.moveaxis(pixels, 2, 0) if first else pixels
    other = (other / 127.5 - 1).astype(np.float32) if floats else other
    other = np.stack([other] * stack) if stack else other
    space = spaces.Box(*((-1, 1) if floats else (0, 255)), other.shape, other.dtype)
    frame = codec_of(space, other).encode(other)["image"]
    assert max(frame.shape[:2]) == min(64, max(height, width))
    np.testing.assert_array_equal(frame, np.tile(plain, stack or 1))


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e3), st.floats(-1e9, 1e9))
def test_an_unbounded_picture_keeps_its_contrast_and_has_room_for_any_value(centre, width, far):
    image = centre + width * np.random.default_rng(0).random((9, 9, 1))
    codec = codec_of(spaces.Box(-np.inf, np.inf, image.shape, np.float64), image, resize=[9, 9])
    (part,), frame = codec.parts, codec.encode(image)["image"]
    np.testing.assert_allclose(part.values(frame), image, atol=width / 100, rtol=0)
    beyond = codec.encode(0 * image + far)["image"][0, 0, 0]
    assert beyond >= frame.max() if far > image.max() else beyond <= frame.max()


def test_a_picture_far_outside_its_bounds_is_refused():
    image = np.random.default_rng(0).random((9, 9, 1))
    with pytest.raises(wm.BadInput, match="true bounds"):
        codec_of(spaces.Box(0, 1, image.shape), image).encode(255 * image)


def test_crop_resize_and_key():
    screen = np.zeros((40, 40, 3), np.uint8)
    screen[10:20, 20:] = 200
    space = spaces.Dict(screen=spaces.Box(0, 255, screen.shape, np.uint8), other=spaces.Discrete(3))
    framing = {"observation_key": "screen", "crop": [10, 30, 0, 40], "resize": [2, 4]}
    seen = codec_of(space, {"screen": screen}, **framing).encode({"screen": screen})
    assert {k: x[..., 0].tolist() for k, x in seen.items()} == {
        "image": [[0, 0, 200, 200], [0] * 4]
    }
