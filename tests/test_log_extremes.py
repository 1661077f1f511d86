"""Sentinels and absurd readings are left out. Rare but true extremes stay."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from log_tables import ROWS, STEPS, account, logs_of, plant

import wm
from wm.config import Config
from wm.logs.encoding import interface_of

PLANT = plant()
N = np.arange(ROWS)
NOISE = np.random.default_rng(1).normal(size=ROWS)
FAULTS = [-9999, 9999, -999, -999.25, 999.9, 32767, -32768, 65535, 1e30, -3e38, 7654321, -2.5e9]


def changed(column, rows, value, base=None):
    values = PLANT[column] if base is None else base
    return PLANT.assign(**{column: np.where(np.isin(N, rows), value, values)})


@settings(max_examples=60)
@given(
    st.sampled_from(["temp", "flow", "valve", "profit"]),
    st.sampled_from(FAULTS),
    st.integers(0, 10),
    st.sampled_from([1, 2, 30, 90]),
    st.booleans(),
)
def test_a_fault_is_named_and_sets_no_scale(column, value, batch, count, as_arrays):
    row = 50 * batch + 7
    source = frame = changed(column, range(row, row + count), value)
    place = f"row {row + 1}, column '{column}'"
    if as_arrays:
        source = {"observations": frame[["temp", "flow"]].values.astype("f"), "dones": N % 50 == 49}
        source |= {"actions": frame.valve.values.astype("f"), "rewards": frame.profit.values}
        place = f"row {row}, column"
    (log,) = logs_of(source)
    assert place in log.notices[0] and "left out" in log.notices[0]
    assert STEPS - count - 1 <= log.steps < STEPS
    assert max(np.abs(part).max() for episode in log.episodes for part in episode[:3]) < 300
    assert interface_of([log], Config()).action.high[0] <= 1


@pytest.mark.parametrize(
    "frame",
    [
        changed("temp", [70], 850),
        changed("temp", [70, 130, 420], 0, 323 + NOISE),
        changed("temp", range(70, 90), 850),
        changed("temp", [70, 131, 222], np.resize([-1e6, 1e9, 4e4], ROWS)),
        changed("temp", N[7::40], 1e6 * (2 + NOISE**2)),
        changed("flow", [70], 9999, 2500 + 700 * NOISE),
        changed("flow", [70, 333], -999, 3000 * np.sin(N / 100)),
        changed("flow", [70], -9999, 50),
        changed("valve", [70], 255, N % 2),
        changed("profit", [70], 1e6),
        changed("flow", [70], -1, 50 + 50 * np.sin(N / 100)),
        changed("temp", [70], 60),
        changed("flow", [70], 0, 150 + 90 * np.sin(N / 50)),
    ],
    ids=range(13),
)
def test_more_faults(frame):
    found = account(frame)
    assert found["steps"] < STEPS and "taken for faults" in found["notices"]


@pytest.mark.parametrize(
    "frame",
    [
        changed("profit", [70], -1000),
        changed("profit", [70, 300], -1e6),
        changed("profit", [70], 5000, 0),
        changed("profit", range(70, 76), -1e5 * (1 + NOISE**2)),
        changed("temp", range(5), 5000 * 0.5**N, 20 + NOISE / 10),
        changed("temp", [0], 900),
        changed("temp", N[::50], 900),
        changed("temp", range(300, 320), 80, 50),
        changed("temp", [300], 80, 50 + N // 200),
        changed("flow", range(300, 320), 0, 150 + NOISE),
        changed("flow", range(300, 320), 5e4 + 100 * NOISE, NOISE / 10),
        changed("flow", N[7::30], 30 + 5 * NOISE, NOISE / 100),
        changed("flow", [], 0, N + 700),
        changed("flow", [], 0, np.exp(3 * NOISE)),
        changed("valve", [70, 300], 500, 0),
        changed("valve", [70], 1, NOISE / 1000),
        changed("valve", [70], 0, 299 + NOISE / 10),
        changed("valve", N[::3], 65535, 0),
        changed("valve", [70, 170, 270, 370], 0.5 + (N - 70) / 5, 0),
    ],
    ids=range(19),
)
def test_a_true_extreme_stays(frame):
    assert account(frame)["steps"] == STEPS


def test_a_penalty_of_999_stays_where_it_ends_the_episode():
    frame = changed("profit", [99, 349], -999).assign(failed=np.isin(N, [99, 349]))
    assert account(frame, termination="failed")["steps"] == STEPS + 2


@pytest.mark.parametrize("words", [("OFF", "ON"), ("false", "true")])
def test_a_sentinel_among_words_or_flags_is_neither(words):
    frame = changed("flow", [70], "9999", np.resize(words, ROWS))
    found = account(frame.assign(failed=np.where(N == 270, -9999, 0)), termination="failed")
    assert found["steps"] == STEPS - 4 and "9999" not in str(found["categories"])


def test_a_trusted_column_keeps_all_and_a_doubtful_value_is_named():
    assert account(changed("temp", [70], -9999), trusted="Temp")["steps"] == STEPS
    for column, value in (("profit", -99), ("flow", 0)):
        found = account(changed(column, range(70, 90), value))
        assert f"row 71, column '{column}' holds {value}," in found["notices"]
        assert found["steps"] == STEPS


@pytest.mark.parametrize("rows", [[70], [100], range(70, 90), N[7::31]], ids=range(4))
@pytest.mark.parametrize(
    ("column", "value"), [("valve", 50), ("valve", 5), ("valve", -1), ("temp", -99), ("temp", 850)]
)
def test_a_modest_fault_sets_no_scale_either(column, value, rows):
    (log,) = logs_of(changed(column, rows, value))
    assert f"row {rows[0] + 1}, column '{column}'" in log.notices[0]
    temps = np.concatenate([episode.observations[:, 0] for episode in log.episodes])
    assert PLANT.temp.min() <= temps.min() and temps.max() <= PLANT.temp.max()
    action = interface_of([log], Config()).action
    assert 0 <= action.low[0] < action.high[0] <= 1


def test_faults_on_both_sides_and_a_reading_that_drops_to_zero():
    frame = changed("valve", [70, 171], np.resize([50, -1], ROWS))
    assert account(frame)["steps"] == STEPS - 2
    assert account(changed("temp", [70], 0))["steps"] == STEPS - 2


def test_a_code_in_bytes_or_in_the_reward_of_one_termination_among_many():
    arrays = {"observations": PLANT[["temp", "flow"]].values, "terminals": N % 50 == 49}
    arrays["actions"] = np.where(N == 70, 255, N % 3).astype(np.uint8)
    arrays["rewards"] = changed("profit", [99], -9999).profit.values
    assert account(arrays)["steps"] == ROWS - 2


def test_a_sensor_that_is_dead_for_a_whole_file_or_for_too_long():
    frame = changed("temp", range(550, 600), -9999)
    assert account(frame[:550], frame[550:])["sha256"] == account(PLANT[:550])["sha256"]
    for rows in (range(200, 600), range(600)):
        with pytest.raises(wm.BadInput, match=r"holds -9999.* of 600 are no readings"):
            logs_of(changed("temp", rows, -9999))


@pytest.mark.parametrize("env_id", ["LunarLander-v3", "Hopper-v5", "CliffWalking-v1"])
def test_a_simulator_loses_no_step(env_id):
    if env_id.startswith("Lunar"):
        pytest.importorskip("Box2D")
    env, rows = gymnasium.make(env_id), []
    seen, _ = env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(1500):
        after, reward, ended, cut, _ = env.step(action := env.action_space.sample())
        rows.append((seen, action, reward, ended, after))
        seen = env.reset()[0] if ended or cut else after
    names = ["observations", "actions", "rewards", "terminals", "next_observations"]
    found = account(dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))
    assert (found["steps"], found["notices"]) == (1500, "")
