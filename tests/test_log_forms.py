"""Logs as plants, loggers and libraries write them: no row vanishes or shifts in silence."""

import gzip
import json
import os
import sys
from contextlib import suppress

import gymnasium
import h5py
import minari
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from log_tables import ROWS, START, STEPS, account, logs_of, plant, saved
from minari.data_collector import EpisodeBuffer
from support import command

import wm

PLANT = plant()
CLEAN = account(PLANT)
LINES = PLANT.to_csv(index=False).splitlines()


def with_lines(changes):
    """By the number of the row."""
    return "".join(changes.get(n, str)(line) + "\n" for n, line in enumerate(LINES, 1))


def note(text):
    return lambda line: line.removesuffix("ok") + text


def test_the_checksum_of_clean_steps_is_that_of_earlier_releases(tmp_path):
    content = "x,a,r\n" + "".join(f"{n / 4},{n % 3},{-n}\n" for n in range(60))
    keys = {"observation": "x", "action": "a", "reward": "r", "episode": None, "time": None}
    assert account(saved(tmp_path, content), **keys)["sha256"].startswith("667d8a0df791")


@pytest.mark.parametrize("closing", [{}, {103: note('3" pipe')}, {500: note('"hot"')}])
def test_a_stray_quote_is_refused_with_its_row(tmp_path, closing):
    with pytest.raises(wm.BadInput, match="row 102: a quote"):
        logs_of(saved(tmp_path, with_lines({102: note('"pump noise')} | closing)))


@pytest.mark.parametrize(
    "change",
    [
        note('3" pipe'),
        note('"hot" again'),
        note('"first, a leak,\nthen 2 more"'),
        note("\x1f\0"),
        note("ok,,"),
        lambda line: line.removesuffix(",ok"),
    ],
)
def test_an_odd_note_costs_no_step(tmp_path, change):
    assert account(saved(tmp_path, with_lines({30: change, 601: change}))) == CLEAN


@settings(max_examples=25)
@given(st.integers(2, 599), st.integers(0, 5), st.booleans())
def test_a_row_that_lacks_or_gains_a_cell_is_named(tmp_path_factory, row, column, gains):
    rows = [line.replace(",ok", ",7,").split(",") for line in LINES]
    rows[0].insert(6, "shift")
    rows[row - 1][column : column + 1] = ["1", "5"] if gains else []
    found = account(saved(tmp_path_factory.mktemp("log"), "\n".join(map(",".join, rows))))
    assert f"row {row} has {9 if gains else 7} cells, where most rows have 8" in found["notices"]
    assert found["left_out"]["with too few or too many cells"] == 1


@settings(max_examples=40)
@given(st.integers(0, 3000), st.text('",;\n\r\t 1.-:e\0', min_size=1, max_size=3))
def test_damage_anywhere_is_refused_or_named_or_costs_no_step(tmp_path_factory, place, junk):
    content = "\n".join(LINES[:101]) + "\n"
    with suppress(wm.BadInput):
        found = account(
            saved(tmp_path_factory.mktemp("log"), content[:place] + junk + content[place:])
        )
        assert found["notices"] or found["steps"] == 98 or found["episodes"] > 2


def test_points_between_semicolons_need_a_number_that_shows_them_to_be_decimal(tmp_path):
    content = "temp;flow;valve;profit\n20;950;1;1\n21;1.250;2;2\n22;980;3;{}\n"
    with pytest.raises(wm.BadInput, match=r"row 3, column 'flow': 1\.250 is ambiguous"):
        logs_of(saved(tmp_path, content.format(3)), episode=None, time=None)
    (log,) = logs_of(saved(tmp_path, content.format(0.5)), episode=None, time=None)
    assert log.episodes[0].observations[1, 1] == 1.25


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "shift_jis", "cp850"])
def test_any_encoding_that_is_named(tmp_path, encoding):
    name = "temp °C"
    path = tmp_path / "log.csv.gz"
    content = PLANT.rename(columns={"temp": name}).to_csv().encode(encoding)
    path.write_bytes(gzip.compress(content))
    with pytest.raises(wm.BadInput, match=r"not UTF-8.*data\.encoding=cp1252"):
        logs_of(str(path))
    assert account(str(path), observation=[name, "flow"], encoding=encoding) == CLEAN


def zoned(zone, start):
    return pd.date_range(start, periods=ROWS, freq="min", tz=zone)


BERLIN, NEW_YORK = (
    zoned("Europe/Berlin", "2025-03-30"),
    zoned("America/New_York", "2025-11-01 22:00"),
)
TIMES = {
    "offsets": BERLIN.map(pd.Timestamp.isoformat),
    "typed": BERLIN,
    "short_offsets": NEW_YORK.strftime("%d.%m.%Y %H:%M:%S,000 %z"),
    "zone_names": NEW_YORK.strftime("%d-%b-%y %I:%M:%S %p %Z"),
    "long_months": PLANT.time.dt.strftime("%A, %B %d, %Y %I:%M %p").str.replace("PM", "p.m."),
    "day_first": PLANT.time.dt.strftime("%d-%m-%y %H:%M"),
    "year_first": PLANT.time.dt.strftime("%y/%m/%d %H:%M"),
    "zulu": PLANT.time.dt.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
    "bare_midnight": PLANT.time.astype(str).str.removesuffix(" 00:00:00"),
    "elapsed": PLANT.time - START,
    "periods": PLANT.time.dt.to_period("min"),
}


@pytest.mark.parametrize("form", TIMES)
def test_times_as_they_are_written(form):
    frame = PLANT.assign(time=TIMES[form])
    assert account(frame) == CLEAN and account(frame, episode=None)["steps"] == ROWS - 1


def timed(seconds):
    return PLANT.assign(time=START + pd.to_timedelta(np.cumsum(seconds), "s"))


@pytest.mark.parametrize(("first", "later"), [(60, 120), (120, 60), (60, 80)])
def test_a_change_of_interval_is_named_with_both(tmp_path, first, later):
    frame = timed([first] * 500 + [later] * 100)
    found = account(frame)
    assert found["sha256"] == account(PLANT[:500])["sha256"]
    both = f"490 rows are {first} apart, and 98 are {later} apart, from row 501"
    assert both in found["notices"]
    apart = account(frame[:500], frame[500:])
    assert apart["steps"] == 490 and f"100 rows are {later} apart" in apart["notices"]


def test_over_a_quarter_of_the_rows_at_another_interval_are_refused():
    frame = timed([60] * 400 + [120] * 200)
    with pytest.raises(wm.BadInput, match="392 rows are 60 apart, and 196 are 120 apart"):
        logs_of(frame)
    with pytest.raises(wm.BadInput, match=r"200 rows are 120 apart, and 392 steps .* take 60"):
        logs_of(frame[:400], frame[400:])


def test_times_of_the_day_without_a_date():
    clock = (PLANT.time + pd.Timedelta(hours=8)).dt.strftime("%I:%M:%S %p")
    assert account(PLANT.assign(time=clock)) == CLEAN


@pytest.mark.parametrize("seconds", [10, 30, 40, 50, 80, 90])
def test_even_rows_under_a_coarse_clock(seconds):
    frame = timed([seconds] * ROWS)
    found = account(frame.assign(time=frame.time.dt.floor("min")))
    assert found["sha256"] == CLEAN["sha256"] and "times are rounded" in found["notices"]


def test_missing_rows_and_machines_side_by_side_are_no_coarse_clock():
    kept = PLANT[np.random.default_rng(0).random(ROWS) > 0.2]
    found = account(kept, episode=None)
    assert found["steps"] == (np.diff(kept.index) == 1).sum() and "gap(s)" in found["notices"]
    with pytest.raises(wm.BadInput, match="side by side"):
        logs_of(timed([60, 0] * 300), episode=None)


def test_a_slow_sensor_holds_its_value_within_an_episode_and_not_through_an_outage():
    read = (PLANT.index % 5 == 0) & ~PLANT.index.isin([100, *range(310, 340)])
    held = PLANT.assign(flow=PLANT.flow.where(read).ffill()).drop(
        [*range(100, 105), *range(316, 340)]
    )
    for step in (1, -1):
        found = account(PLANT.assign(flow=PLANT.flow.where(read))[::step])
        assert found["sha256"] == account(held)["sha256"]
        assert "'flow' has a value in 113 of 600 rows" in found["notices"]
    with pytest.raises(wm.BadInput, match="row 301, column 'flow' is empty"):
        logs_of(PLANT.assign(flow=PLANT.flow[:300]))


def test_each_sheet_of_a_workbook_is_a_table(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx", engine="xlsxwriter") as book:
        pd.DataFrame({"about": ["March"]}).to_excel(book, sheet_name="Cover")
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        PLANT[:300].to_excel(book, sheet_name="One", startrow=3, startcol=2)
        PLANT[300:].to_excel(book, sheet_name="Two")
    found = account(str(path))
    assert found["sha256"] == CLEAN["sha256"] and "'Cover' lacks the columns" in found["notices"]
    assert logs_of(str(path))[0].origins[0][0] == 5
    with pytest.raises(wm.BadInput, match="'One' has no column 'proft'"):
        logs_of(str(path), reward="proft")
    with pytest.raises(wm.BadInput, match="cannot be read as a workbook"):
        logs_of(saved(tmp_path, PLANT, "text.xlsx"))


def test_unused_columns_of_a_frame_may_have_any_type():
    frame = PLANT.assign(month=PLANT.time.dt.to_period("M"), band=pd.cut(PLANT.temp, 3), z=1j)
    assert account(frame) == CLEAN


def test_a_file_that_is_there_twice_counts_once(tmp_path):
    PLANT.to_parquet(tmp_path / "copy.parquet")
    found = account(saved(tmp_path, PLANT), str(tmp_path))
    assert found["sha256"] == CLEAN["sha256"] and found["left_out"]["in a copy"] == 2 * ROWS
    assert "2 of its episodes are also in" in account(PLANT[:400], PLANT[300:])["notices"]


ARRAYS = {"observations": PLANT[["temp", "flow"]].values, "actions": PLANT[["valve"]].values}
ARRAYS["rewards"] = PLANT.profit.values
LAST = np.arange(ROWS) % 50 == 49


@pytest.mark.parametrize(
    "marks",
    [
        {"dones": LAST},
        {"truncations": LAST},
        {"episode_terminals": LAST, "terminals": ~LAST & LAST},
        {"done": LAST, "timeouts": LAST},
        {"episode_starts": np.roll(LAST, 1)},
        {"episode_id": np.arange(ROWS) // 50},
    ],
    ids="+".join,
)
def test_ends_of_episodes_under_other_names(marks):
    assert account(ARRAYS | marks) == CLEAN


def test_an_end_before_the_time_limit_is_a_termination():
    early = np.arange(ROWS) == 9
    for marks in ({"dones": LAST | early}, {"terminations": early, "truncated": LAST}):
        (log,) = logs_of(ARRAYS | marks)
        assert log.episodes[0].terminated and not any(x.terminated for x in log.episodes[2:])


def test_hdf5_is_read_and_what_is_not_used_is_named(tmp_path):
    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        file.update(ARRAYS | {"timeouts": LAST, "infos/qpos": np.zeros(3)})
    found = account(str(tmp_path))
    assert found["sha256"] == CLEAN["sha256"] and "'infos' not used" in found["notices"]
    with pytest.raises(wm.BadInput, match="cannot be read as HDF5"):
        logs_of(saved(tmp_path, PLANT, "text.h5"))


def test_resets_that_would_be_learned_as_moves_are_named():
    late = account(ARRAYS | {"timeouts": np.roll(LAST, 1)})["notices"]
    assert "row 50: the observation jumps" in late and "a row late" in late
    assert "row 51: the observation jumps" in account(PLANT, episode=None)["notices"]


@pytest.mark.parametrize("mark", ["timeouts", "terminals"])
def test_ends_that_are_a_row_late_teach_no_reset(mark):
    (log,) = logs_of(ARRAYS | {mark: np.roll(LAST, 1) & (PLANT.index > 0)})
    (clean,) = logs_of(ARRAYS | {mark: LAST})
    assert len(log.episodes) == 12 and "11 such steps" in log.notices[0]
    for late, right in zip(log.episodes[1:-1], clean.episodes[1:-1], strict=True):
        assert late.terminated == right.terminated
        assert all(np.array_equal(a, b[1:]) for a, b in zip(late[:3], right[:3], strict=True))


def test_a_crash_at_the_end_of_each_episode_is_no_late_reset():
    assert account(PLANT.assign(temp=PLANT.temp + 8 * LAST))["steps"] == STEPS


def test_a_minari_format_whose_library_is_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "MINARI_DATASETS_PATH", str(tmp_path))
    steps = {"actions": np.arange(3) % 2, "rewards": np.ones(3), "truncations": np.ones(3, bool)}
    buffer = EpisodeBuffer(observations=np.arange(4), terminations=np.zeros(3, bool), **steps)
    space = gymnasium.spaces.Discrete(4)
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers(
            "log-v0", [buffer], observation_space=space, action_space=space, data_format="arrow"
        )
    assert account("log-v0")["steps"] == 3
    monkeypatch.delitem(sys.modules, "minari.dataset._storages.arrow_storage")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(wm.BadInput, match="needs the 'minari' extra"):
        logs_of("log-v0")


def test_wm_check_says_what_is_read_and_trains_nothing(tmp_path):
    saved(tmp_path, PLANT.assign(valve=PLANT.valve.mask(PLANT.index == 70, -9999)))
    options = ["--observation=temp,flow", "--action=valve", "--reward=profit", "--episode=batch"]
    out, err = command("check", "--data=log.csv", *options, "--angle=flow", "--json", cwd=tmp_path)
    found = json.loads(out)
    assert (found["rows"], found["steps"], found["episodes"]) == (ROWS, STEPS - 1, 13)
    assert found["action"].startswith("Box(0.0") and found["observation"].endswith("angle at 1")
    assert "row 72, column 'valve' holds -9999" in err
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]
