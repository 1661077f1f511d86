"""Reading logs."""

import os
import re

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer

import wm
from wm.config import Config
from wm.config.schema import DataConfig
from wm.logs import log
from wm.logs.encoding import interface_of, stored_episodes
from wm.logs.sources import digest_of, read_logs

COLUMNS = {"observation": ["temp", "flow"], "action": "valve", "reward": "profit"}
ROWS = [[f"b{n // 30}", n * 1.25, -n / 8, n % 5 / 4, n / 2] for n in range(90)]
HEADER = ["batch", "temp", "flow", "valve", "profit"]


def text(rows=ROWS, header=HEADER, separator=",", point="."):
    lines = [header, *([str(cell).replace(".", point) for cell in row] for row in rows)]
    return "".join(separator.join(line) + "\n" for line in lines)


def read(tmp_path, content, name="log.csv", reward_by=None, **keys):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_logs([str(tmp_path / name)], DataConfig(**COLUMNS | keys), reward_by)


def lengths(logs):
    return [len(episode.rewards) for each in logs for episode in each.episodes]


def test_a_row_holds_an_observation_its_action_and_the_reward_after(tmp_path):
    (found,) = read(tmp_path, text(), episode="batch")
    assert lengths([found]) == [29, 29, 29] and lengths(read(tmp_path, text())) == [89]
    observations, actions, rewards, ended = found.episodes[1]
    assert observations[:2].tolist() == [[37.5, -3.75], [38.75, -3.875]]
    assert (actions[1].tolist(), rewards[1], ended) == ([0.25], 15.5, False)


SAVED = {
    "german": "\ufeff" + text(separator=";", point=",").replace("\n", "\r\n"),
    "quoted_commas": text([[f'"{cell}"' for cell in row] for row in ROWS], point=","),
    "title": "Plant log, March\n\n" + text(),
    "padded_title": "Plant log;;;;\n;;;;\n" + text(separator=";", point=","),
    "case_and_spaces": text(header=["BATCH", " Temp", "Flow ", "VALVE", "Profit"]),
    "empty_rows": text()
    .replace("\nb1,37.5", "\n\n,,,,\nb1,37.5")
    .replace("\nb0,5.0", "\n,,,,\nb0,5.0")
    + "\n\n",
    "unused": text([[*row, "n/a", "1.234"] for row in ROWS], [*HEADER, "note", "note"]),
    "tabs": text(separator="\t"),
    "total": text() + "Total,,,,2002.5\n",
    "only_decimal_commas": text(
        [[n // 30 + 0.5, *row[1:]] for n, row in enumerate(ROWS)], separator=";", point=","
    ),
    "tabs_and_commas": text(
        [[n // 30 + 0.5, *row[1:]] for n, row in enumerate(ROWS)], separator="\t", point=","
    ),
    "interleaved": text([ROWS[n % 3 * 30 + n // 3] for n in range(90)]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_clean_steps(tmp_path, form):
    saved, clean = (read(tmp_path, x, "a[1]*.csv", episode="batch") for x in (SAVED[form], text()))
    assert digest_of(saved) == digest_of(clean)


def test_numbers_with_separators_that_leave_no_doubt(tmp_path):
    cells = ["1.234.567,5", "\u22121,234,567.5", "1\xa0234\xa0567", "1 234,5", "1e3", "0"]
    cells += ["(1.000,5)", "2,5-", "\uff12\uff0e\uff15"]
    (found,) = read(tmp_path, text([["b", cell, 0, 0, 0] for cell in cells], separator=";"))
    assert found.episodes[0].observations[:, 0].tolist() == [
        1234567.5,
        -1234567.5,
        1234567,
        1234.5,
        1000,
        0,
        -1000.5,
        -2.5,
        2.5,
    ]


def test_parquet_folders_frames_and_arrays_give_the_same_steps(tmp_path):
    keys, frame = DataConfig(**COLUMNS, episode="batch"), pd.DataFrame(ROWS, columns=HEADER)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/1.csv").write_text(text(ROWS[:30]))
    frame[30:].astype({"temp": "float32"}).to_parquet(tmp_path / "folder/2.parquet")
    arrays = {"observations": frame[["temp", "flow"]].values, "actions": frame[["valve"]].values}
    arrays |= {"rewards": frame.profit.values, "timeouts": np.arange(90) % 30 == 29}
    np.savez(tmp_path / "log.npz", **arrays)
    sources = [str(tmp_path / "folder"), frame, arrays, str(tmp_path / "log.npz")]
    found = {digest_of(read_logs([source], keys, None)) for source in sources}
    assert found == {digest_of(read(tmp_path, text(), episode="batch"))}


def test_a_minari_dataset_by_its_id_or_folder(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "MINARI_DATASETS_PATH", str(tmp_path))
    seen = gymnasium.spaces.Dict(
        x=gymnasium.spaces.Box(0, 99, (1,)), k=gymnasium.spaces.Discrete(2)
    )
    observations = {"x": np.arange(61, dtype="f")[:, None], "k": np.arange(61) % 2}
    steps = {
        "actions": np.arange(60) % 3,
        "rewards": np.ones(60),
        "truncations": np.zeros(60, bool),
    }
    buffer = EpisodeBuffer(observations=observations, terminations=np.arange(60) == 59, **steps)
    spaces = {"observation_space": seen, "action_space": gymnasium.spaces.Discrete(3)}
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("mine/log-v0", [buffer], **spaces)
    for source in ("mine/log-v0", str(tmp_path / "mine/log-v0")):
        logs = read_logs([source], DataConfig(), None)
        *_, last = stored_episodes(logs, interface_of(logs, Config()))
        assert last.observations["vector"][-1].tolist() == [60, 1, 0] and last.terminated
    with pytest.raises(wm.BadInput, match="neither a file nor a Minari dataset"):
        read_logs(["mine/other-v0"], DataConfig(), None)


@settings(max_examples=12)
@given(
    st.integers(1, 87), st.integers(1, 4), st.sampled_from(["", "n/a", "#DIV/0!", "NaN", "1e99"])
)
def test_a_bad_cell_is_named_and_left_out_and_no_step_crosses_it(
    tmp_path_factory, row, column, cell
):
    rows = [list(each) for each in ROWS]
    rows[row][column] = cell
    (found,) = read(tmp_path_factory.mktemp("log"), "Title\n\n" + text(rows))
    assert f"row {row + 4}, column '{HEADER[column]}'" in found.notices[0]
    assert sum(lengths([found])) == 87
    assert all((np.diff(each.observations[:, 0]) == 1.25).all() for each in found.episodes)


@pytest.mark.parametrize("step", [1, -1])
def test_a_gap_in_time_and_a_termination_split_an_episode(tmp_path, step):
    times = [f"31.01.2025 {n // 60 + 3 * (n >= 50):02}:{n % 60:02}" for n in range(90)]
    rows = [
        [*row, time, "TRUE" if n == 19 else "false"]
        for n, (row, time) in enumerate(zip(ROWS, times, strict=True))
    ]
    (found,) = read(
        tmp_path, text(rows[::step], [*HEADER, "t", "end"]), time="t", termination="end"
    )
    assert [(len(e.rewards), e.terminated) for e in found.episodes] == [
        (20, True),
        (29, False),
        (39, False),
    ]


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p"])
def test_dates_with_slashes_whose_order_leaves_no_doubt(tmp_path, form):
    times = pd.date_range("2025-01-11", periods=91, freq="h").delete(50).strftime(form)
    rows = [[time, *row[1:]] for time, row in zip(times, ROWS, strict=True)]
    assert lengths(read(tmp_path, text(rows), time="batch")) == [49, 39]


def test_a_word_among_numbers_is_no_zero_and_a_row_of_sums_no_step(tmp_path):
    rows = [list(row) for row in ROWS]
    rows[9][1] = "F"
    (found,) = read(tmp_path, text(rows))
    assert lengths([found]) == [8, 79] and "row 11, column 'temp' holds 'F'" in found.notices[0]
    (found,) = read(tmp_path, text([*ROWS, ["Total", *np.sum([x[1:] for x in ROWS], 0)]]))
    assert lengths([found]) == [89] and "row 92" in found.notices[0]


def test_episodes_that_take_turns_in_blocks_or_lose_a_label(tmp_path):
    blocks = [ROWS[n // 5 % 3 * 30 + n // 15 * 5 + n % 5] for n in range(90)]
    assert lengths(read(tmp_path, text(blocks), episode="batch", time="temp")) == [29] * 3
    turns = [list(ROWS[n % 3 * 30 + n // 3]) for n in range(90)]
    turns[30][0] = ""
    (found,) = read(tmp_path, text(turns), episode="batch")
    assert all((np.diff(each.observations[:, 0]) == 1.25).all() for each in found.episodes)


def test_names_that_differ_in_case_alone_and_a_frames_index(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["batch", "T", "t", "valve", "profit"])
    frame.insert(0, "nested", [{"t": [1]}] * 90)
    frame.to_parquet(tmp_path / "log.parquet")
    keys = DataConfig(**COLUMNS | {"observation": ["T", "t"]}, episode="batch")
    sources = [str(tmp_path / "log.parquet"), frame.set_index("batch")]
    found = {digest_of(read_logs([source], keys, None)) for source in sources}
    assert found == {digest_of(read(tmp_path, text(), episode="batch"))}


def test_a_folder_says_what_is_left_out_and_skips_copies_and_runs(tmp_path):
    for name in ("a.csv", ".ipynb_checkpoints/a.csv", "run/collect/episodes/0.npz", "c.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text())
    (tmp_path / "b.csv").touch()
    (tmp_path / "d.csv").write_text(SAVED["german"])
    logs = read_logs([str(tmp_path)], DataConfig(**COLUMNS), None)
    empty, copy, other = (note for each in logs for note in each.notices)
    assert lengths(logs) == [89] and "b.csv has no rows" in empty
    assert re.search("d.csv repeats .*a.csv", copy) and "skipped for their names: c.txt." in other


def test_a_reward_function_and_names_that_look_like_sql(tmp_path):
    header = ["batch", 'a"; drop table cells; --', "b') {0}", "valve", "unused"]
    options = {"observation": header[1:3], "reward": None}
    content = text(header=["batch", '"a""; drop table cells; --"', *header[2:]])
    (found,) = read(
        tmp_path, content, reward_by=lambda x, a, after: after[0] - x[0] + a[0], **options
    )
    assert found.episodes[0].rewards[:2].tolist() == [1.25, 1.5]


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (text(), {"reward": "proft"}, "no column 'proft'; did you mean 'profit'"),
        (text(), {"reward": None}, "a table needs --reward"),
        (text(), {"reward": "batch"}, "row 2, column 'batch' holds 'b0'; 90 of 90 rows"),
        (text(header=[*HEADER[:4], "temp"]), {}, "2 columns named 'temp'"),
        (text().replace("b0,5.0,", "b0,5,0,"), {}, "row 6: has more cells than the header"),
        (text([["b", "1,250", 1, 1, 1]], separator=";"), {}, "1,250 is ambiguous"),
        (text([["b", "1.250", "1,5", 1, 1]], separator=";"), {}, "1.250 is ambiguous"),
        (text().replace("batch", "Höhe").encode("cp1252"), {}, "not UTF-8.*data.encoding"),
        (text(), {"reward": None, "reward_function": "math:sqrt"}, "next_observation.*TypeError"),
        (text([["b", "1.250", "1.000,5", 1, 1]], separator=";"), {}, "1.250 is ambiguous"),
        (text(header=["", *HEADER[1:]]), {"observation": ["temp", ""]}, "has no column ''"),
        (text(), {"observation": "valve"}, "both an observation and an action"),
        (text([ROWS[n * 47 % 90] for n in range(90)]), {"time": "temp"}, "not in order of time"),
        (
            text([[f"{day}/3/2025", 1, 1, 1, 1] for day in (1, 2, 3)]),
            {"time": "batch"},
            "row 2, column 'batch': 1/3/2025 may begin with the day or with the month",
        ),
    ],
    ids=range(14),
)
def test_what_cannot_be_read_gets_one_message(tmp_path, content, keys, message):
    with pytest.raises(wm.BadInput, match=message):
        read(tmp_path, content, **keys)


def test_limits_and_broken_arrays(tmp_path, monkeypatch):
    arrays = {"observations": np.zeros((9, 2)), "actions": np.zeros(9), "rewards": np.zeros(9)}
    for change, message in [
        ({"rewards": [0] * 8}, "has shape"),
        ({"actions": [np.nan] * 9}, r"actions\[0\] is NaN"),
    ]:
        with pytest.raises(wm.BadInput, match=message):
            read_logs([arrays | change], DataConfig(), None)
    for limit in ("MOST_ROWS", "MOST_NUMBERS", "MOST_BYTES"):
        with monkeypatch.context() as patch, pytest.raises(wm.BadInput, match="is too large"):
            patch.setattr(log, limit, 80)
            read(tmp_path, text().replace("\n", "\n,,,,\n"))


@pytest.mark.parametrize(
    ("actions", "bounds", "space"),
    [
        ([0.5, 2], [], "Box(0.5, 2.0, (1,), float64)"),
        ([1, 2], [], "Discrete(2, start=1)"),
        ([1, 2], [[0, 5]], "Box(0.0, 5.0, (1,), float64)"),
        ([[0, 0.5], [1, 2]], [], "Tuple(Discrete(2), Box(0.5, 2.0, (), float64))"),
    ],
)
def test_the_action_space_of_logs(actions, bounds, space):
    arrays = {"observations": np.arange(60.0), "actions": actions * 30, "rewards": np.zeros(60)}
    config = Config(data={"action_bounds": bounds})
    assert str(interface_of(read_logs([arrays], config.data, None), config).action) == space


def test_bounds_that_would_falsify_the_logged_actions_are_refused(tmp_path):
    with pytest.raises(wm.BadInput, match="39% of an action's logged values lie outside"):
        interface_of(read(tmp_path, text()), Config(data={"action_bounds": [0, 0.5]}))
