"""Seeds and a sweep's trials of `wm learn` run at once, and give what they give one by one."""

import json
import signal
from dataclasses import replace

import psutil
import pytest
from support import BRIEF_LEARN, command, results, start, wait_for
from test_learn import SLIDER
from test_sweep import here, summary

from wm.config import layer_of_values
from wm.config.document import Node
from wm.run.folder import Run
from wm.run.learn.request import learning_request
from wm.tools.side_by_side import _in_a_worker, runs_at_once

SETS = [f"--set={key}={json.dumps(x)}" for key, x in (BRIEF_LEARN | {"workers": 2}).items()]
LEARN = ["learn", SLIDER, "--steps", 700, *SETS]
SEEDS = [*LEARN, "--seeds", "0,1", "-o", "seeds"]


def controllers(top):
    return {run.name: results(run)["controller_sha256"] for run in top.glob("seed-*")}


@pytest.fixture(scope="module")
def one_by_one(tmp_path_factory):
    here(*SEEDS, "--debug", cwd=(folder := tmp_path_factory.mktemp("alone")))
    return controllers(folder / "seeds")


def test_seeds_overlap_and_a_kill_leaves_no_process_and_changes_nothing(tmp_path, one_by_one):
    process, top = start(*SEEDS, cwd=tmp_path), tmp_path / "seeds"
    wait_for(lambda: len(list(top.glob("seed-*/collect"))) > 1)
    started = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate()
    wait_for(lambda: all(not x.is_running() or x.status() == "zombie" for x in started))
    out, err = command(*SEEDS, cwd=tmp_path)
    assert controllers(top) == one_by_one and len(set(one_by_one.values())) == 2
    assert "Running 2 at once" in err and "seed-1: observation" in err
    assert out.index("seed 0") < out.index("seed 1")


def test_ctrl_c_closes_each_run_in_order(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    process = start(*SEEDS, "--steps=9000", cwd=tmp_path, env={"TMPDIR": str(temporary)})
    wait_for(lambda: len(list(tmp_path.glob("seeds/seed-*/loop"))) > 1)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate()
    assert process.returncode == 130 and err.endswith("from the last checkpoint.\n")
    assert not list(temporary.glob("wm-*"))


def test_seeds_run_on_ray(tmp_path, one_by_one):
    token, idle = {"RAY_AUTH_TOKEN": "0123456789abcdef"}, "--set=loop.clip_every=1"
    _, err = command(*SEEDS, "--set=ray=local", idle, cwd=tmp_path, env=token)
    assert "Running 2 at once" in err and "runs here" not in err
    assert "Warning: seed-1: " in err
    assert [path.name for path in tmp_path.iterdir()] == ["seeds"]
    assert controllers(tmp_path / "seeds") == one_by_one


def test_a_node_without_the_disk_runs_nothing(tmp_path):
    needed = [tmp_path, tmp_path / "token"]
    assert _in_a_worker(pytest.fail, None, "seed-0", tmp_path, needed) == (None, [])


@pytest.mark.parametrize(
    "search", [["--vary=agent.sigma=[0.2,0.4]"], ["--vary=agent.sigma=[0.2]", "--trials=2"]]
)
def test_trials_share_their_random_play_and_count_as_they_do_one_by_one(tmp_path, search):
    here("sweep", *LEARN, *search, "-o", "alone", "--debug", cwd=tmp_path)
    here("sweep", *LEARN, *search, "-o", "both", cwd=tmp_path)
    alone, both = summary(tmp_path / "alone"), summary(tmp_path / "both")
    assert (both["ranking"], both["real_steps"]) == (alone["ranking"], alone["real_steps"])

    def made(top, stage):
        return len({Run(run).stage(stage).read().seconds for run in top.glob("trial-*")})

    assert made(tmp_path / "both", "collect") == 1
    assert made(tmp_path / "both", "loop") == made(tmp_path / "alone", "loop")


@pytest.mark.parametrize(
    ("own", "expected"),
    [({"workers": 2}, 2), ({"workers": 1}, 1), ({"env.single_instance": True}, 1)],
)
def test_a_single_instance_is_never_opened_twice(tmp_path, own, expected):
    layer = layer_of_values(own, "--set")
    request = learning_request(SLIDER, Node(700, "steps"), tmp_path, layer, debug=True)
    assert runs_at_once(replace(request, debug=False)) == expected
    assert runs_at_once(request) == 1
