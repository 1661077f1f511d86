"""Real steps are taken once."""

import shutil

import pytest
from support import train

import wm
from wm.data.episodes import EpisodeStore

LOOP = {"loop.max_rounds": 2, "loop.round_steps": 100, "loop.generations": 1}
LOOP |= {"loop.validation_episodes": 0, "evaluation.episodes": 0}


@pytest.fixture
def counted(tmp_path):
    """Settings, and a function that gives the calls of `step` since it was last asked."""
    tally = tmp_path / "tally"

    def steps():
        count = tally.stat().st_size if tally.exists() else 0
        tally.unlink(missing_ok=True)
        return count

    return {"env.id": "odd_envs:Corridor", "env.kwargs.tally": str(tally)}, steps


def digests(run):
    return [entry.sha256 for entry in EpisodeStore(run / "collect").entries]


def test_another_number_of_steps_keeps_those_that_exist(tmp_path, counted):
    (settings, steps), run, kept = counted, tmp_path / "run", []
    for wanted, new in [(245, 245), (620, 375), (200, 0), (700, 80)]:
        found = train(run, settings | {"collect.steps": wanted}, stage="collect")
        assert (steps(), found["real_steps"]) == (new, wanted)
        assert digests(run)[: len(kept)] == kept[: len(digests(run))]
        kept = digests(run)


def test_a_loops_episodes_serve_again_after_a_change(tmp_path, counted, caplog):
    (settings, steps), run = counted, tmp_path / "run"
    train(run, settings | LOOP, stage="loop")
    assert steps() == 600
    settings |= {"rnn.hidden_size": 8}
    train(run, settings, stage="rnn")
    assert f"add --data {run}" in caplog.text
    for _ in range(2):
        found = train(run, settings | {"data.sources": str(run)}, stage="rnn")
        assert (steps(), found["real_steps"]) == (0, 0)
    distinct = len(set(digests(run)))
    assert found["reused_steps"] == 10 * distinct and distinct == len(digests(run)) > 55


def test_a_new_run_starts_from_others_and_adds_what_is_missing(tmp_path, counted):
    (settings, steps), sources = counted, [str(tmp_path / name) for name in "ab"]
    for seed, source in enumerate(sources):
        train(source, settings | {"seed": seed, "collect.steps": 100}, stage="collect")
    steps()
    found = train(tmp_path / "new", settings | {"data.sources": sources}, stage="collect")
    assert (steps(), found["real_steps"], found["reused_steps"]) == (200, 200, 200)
    assert (
        digests(tmp_path / "new")[:10]
        == digests(tmp_path / "a")
        != digests(tmp_path / "new")[20:30]
    )
    with pytest.raises(wm.BadInput, match=r"a has another env\.action_repeat"):
        train(tmp_path / "other", settings | {"data.sources": sources, "env.action_repeat": 2})
    more = {"data.sources": [sources[0], str(tmp_path / "new")], "collect.steps": 500}
    train(tmp_path / "chained", settings | more, stage="collect")
    assert digests(tmp_path / "chained")[-10:] != digests(tmp_path / "new")[20:30] and steps() < 200
    shutil.rmtree(sources[0])
    assert train(tmp_path / "new", settings | {"data.sources": sources})["reused_steps"] == 200
