import contextlib
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qt_apps import FOLDER, NOTHING, PANEL_KWARGS, at, play

from wm.errors import BadInput
from wm.gui import findings, shrinking
from wm.gui.crashes import Crash
from wm.gui.env import QtAppEnv
from wm.gui.observer import shrink_finding
from wm.gui.settings import Settings
from wm.pool import heartbeat

VALID = findings.describe(
    Crash("exception-f-0", "exception", "Traceback"),
    [[1, 2]],
    Settings("app:create", ("app",), (10, 20), 5.0),
)


@pytest.fixture(scope="module")
def env():
    with QtAppEnv(**PANEL_KWARGS, timeout=30) as env:
        yield env


@pytest.fixture(scope="module")
def finding(env):
    """Two clicks that matter among thirty, some of which can only be dropped in pairs."""
    detour = ["greet", "dialog", "fire", [225, 175], NOTHING, "menu", NOTHING]
    return play(env, *detour * 2, "arm", *detour * 2, "fire")[4]["finding"]


def saved(folder, finding):
    path = folder / "finding.json"
    path.write_text(json.dumps(finding))
    return path


def test_shrinking_keeps_only_the_clicks_that_matter(env, finding):
    play(env, "arm")
    short, spent = env.shrink(finding)
    assert short["clicks"] == [at("arm"), at("fire")]
    assert short["name"] == finding["name"]
    assert short["reproduced"] is True
    assert spent > len(finding["clicks"]) == 30
    assert env.step(at("fire"))[2], "the episode in progress is untouched"


def test_shrinking_stops_at_its_budget(env, finding, monkeypatch):
    monkeypatch.setattr(shrinking, "MAX_TRIALS", 2)
    short, spent = env.shrink(finding)
    assert short["reproduced"] is True
    assert spent <= 60


def test_another_crash_is_no_reproduction(env, finding):
    other = finding | {"clicks": [at("greet"), at("fail"), at("fire")]}
    assert env.shrink(other) == (other | {"reproduced": False}, 2)


def test_replay_follows_a_moved_checkout_and_passes_once_the_bug_is_fixed(tmp_path, monkeypatch):
    first, second = tmp_path / "first [1]", tmp_path / "zweite ü"
    shutil.copytree(FOLDER, first)
    monkeypatch.chdir(first)
    with QtAppEnv("panel.py:Panel", ".") as env:
        _, reward, _, _, info = play(env, "arm", "fire")
    assert reward > 0
    path = saved(tmp_path, info["finding"])

    monkeypatch.chdir(tmp_path)
    assert findings.replay(path)["name"] == info["finding"]["name"]

    shutil.copytree(FOLDER, second)
    source = second / "panel.py"
    source.write_text(source.read_text().replace("if self.armed:", "if False:"))
    monkeypatch.chdir(second)
    assert findings.replay(path) is None


def test_the_sample_has_two_bugs_a_few_clicks_deep():
    no_poetry = [[60, 68], [60, 180], [395, 68]]
    ratings = [[400, 434], [110, 118], [215, 301], [235, 36], [60, 68], [60, 128]]
    with QtAppEnv("wm_sample_app:create_window", "wm_sample_app", timeout=30) as env:
        assert env.observation_space.shape == (448, 448, 3)
        found = [play(env, *route)[4]["finding"] for route in (no_poetry, ratings)]
    assert [each["name"].split("-")[1] for each in found] == ["suggest", "value"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b"\xff{", "damaged or not JSON"),
        (b"[" * 100_000, "damaged or not JSON"),
        (b'{"name": "wm"}', "not a finding"),
        (VALID | {"version": 3}, "newer wm"),
        (VALID | {"clicks": [[20, 2]]}, "damaged: clicks"),
        (VALID | {"size": None}, "damaged: size"),
    ],
    ids=["missing", "binary", "nested", "foreign", "newer", "clicks", "size"],
)
def test_replay_refuses_a_bad_file(tmp_path, content, message):
    path = tmp_path / "finding.json"
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(BadInput, match=message):
        findings.replay(path)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(key=st.sampled_from(sorted(VALID)), value=json_values, drop=st.booleans())
def test_a_changed_field_is_refused_or_usable(tmp_path_factory, key, value, drop):
    changed = VALID | {key: value}
    if drop:
        del changed[key]
    with contextlib.suppress(BadInput):
        finding = findings.read(saved(tmp_path_factory.getbasetemp(), changed))
        assert not drop
        height, width = finding["size"]
        assert all(x in range(width) and y in range(height) for x, y in finding["clicks"])
        assert ":" in finding["factory"]
        assert finding["timeout"] > 0


def test_replay_finds_a_module_where_the_run_found_it(finding, tmp_path):
    module = {"factory": "panel:Panel", "cover": ["panel"], "module_folders": [str(FOLDER)]}
    assert findings.replay(saved(tmp_path, finding | module))["name"] == finding["name"]


def test_shrinking_shows_that_it_is_not_stuck(env, finding, monkeypatch):
    monkeypatch.setattr(shrinking, "MAX_TRIALS", 2)
    monkeypatch.setattr(heartbeat, "_counters", counters := [0, 0])
    _, clicks = shrink_finding(env, finding)
    assert counters[heartbeat.BEATS] >= clicks > 20
