import os
import time

import pytest
from support import alive, command, config_file, results, start, train, wait_for

import wm
from wm.pool import Shared, beat, worker_index
from wm.pool.inline import InlinePool
from wm.pool.ray_cluster import ray_pool
from wm.pool.spawn import SpawnPool

FAULTY = {"env.id": "toy_envs:Faulty-v0", "workers": 2}


def build(path):
    with path.open("a") as file:
        file.write(f"{os.getpid()}\n")
    return 100


def add(base, number):
    return base + number


def refuse():
    raise wm.BadInput("no", "env.id")


def slow():
    for _ in range(25):
        time.sleep(0.1)
        beat()
    return "finished"


def seat_once_both_are_here(folder):
    (folder / str(os.getpid())).touch()
    wait_for(lambda: len(list(folder.iterdir())) == 2)
    return worker_index()


def test_each_gpu_has_a_worker_of_its_own_which_ends_with_the_pool(tmp_path):
    with SpawnPool(1, 60) as pool:
        seats = pool.for_gpus(2).map(seat_once_both_are_here, [(tmp_path,)] * 2)
        assert sorted(seats) == [0, 1]
        pids = [int(path.name) for path in tmp_path.iterdir()]
        assert pool.result(pool.submit(os.getpid)) not in pids
        assert pool.for_gpus(2).result(pool.for_gpus(2).submit(os.getpid)) in pids
    assert not any(map(alive, pids))


def test_tasks_that_come_one_by_one_start_only_one_worker():
    with SpawnPool(3, 60) as pool:
        seats = set()
        for _ in range(4):
            time.sleep(0.2)  # Its thread is idle again.
            seats.add(pool.result(pool.submit(worker_index)))
    assert seats == {0}


POOLS = {
    "inline": InlinePool,
    "spawn": lambda: SpawnPool(2, 60),
    "ray": lambda: ray_pool("local", 2, 60, ""),
}


@pytest.mark.parametrize("make", POOLS.values(), ids=POOLS)
def test_the_contract_of_a_pool(make, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0123456789abcdef")
    state = Shared("base", build, tmp_path / "builds")
    with make() as pool:
        assert list(pool.map(add, [(state, n) for n in range(50)])) == list(range(100, 150))
        builders = (tmp_path / "builds").read_text().split()
        assert len(builders) == len(set(builders)) <= pool.size
        assert list(pool.map(add, [(Shared("base", int, "7"), 1), (state, 1)])) == [8, 101]
        with pytest.raises(wm.BadInput, match="no") as raised:
            pool.result(pool.submit(refuse))
        assert raised.value.key == "env.id"


def test_a_task_submitted_behind_lets_later_ones_go_first():
    with SpawnPool(1, 60) as pool:
        pool.submit(time.sleep, 0.2)
        behind, ahead = pool.submit_behind(time.monotonic), pool.submit(time.monotonic)
        assert pool.result(ahead) < pool.result(behind)


def test_a_slow_task_that_makes_progress_is_not_stuck(caplog):
    with SpawnPool(1, 1) as pool:
        assert pool.result(pool.submit(slow)) == "finished"
    assert "redone" not in caplog.text


def episodes(run):
    return (run / "collect/index.json").read_text()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("SIGKILL", "killed by SIGKILL"),
        ("SIGSTOP", "stuck"),
        ("hang", "stuck"),
    ],
)
def test_a_worker_that_fails_once_is_replaced_with_the_same_result(tmp_path, caplog, fault, cause):
    train(tmp_path / "calm", FAULTY, stage="collect")
    kwargs = {"fault": fault, "once": str(tmp_path / "once"), "children": str(tmp_path / "pids")}
    settings = FAULTY | {"env.kwargs": kwargs, "worker_timeout": 2}
    train(tmp_path / "run", settings, stage="collect", debug=False)
    assert cause in caplog.text
    assert episodes(tmp_path / "run") == episodes(tmp_path / "calm")
    wait_for(
        lambda: not any(alive(int(pid)) for pid in (tmp_path / "pids").read_text().split()), 10
    )


def test_a_worker_killed_during_evolution_changes_nothing(tmp_path):
    long = FAULTY | {"controller.max_generations": 40}
    config = config_file(tmp_path, long | {"env.kwargs": {"children": str(tmp_path / "pids")}})
    process = start("run", "-c", config, "-o", "run", cwd=tmp_path)
    log = tmp_path / "run/controller/metrics.jsonl"
    wait_for(lambda: log.exists() and log.stat().st_size)
    os.kill(int((tmp_path / "pids").read_text().split()[-3]), 9)
    assert "killed by SIGKILL" in process.communicate()[1]
    calm = train(tmp_path / "calm", long)
    assert results(tmp_path / "run")["controller_sha256"] == calm["controller_sha256"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", r'(?s)fails too often.*toy_envs\.py", line \d+, in step.*the pole fell over'),
        ("SIGSEGV", "failed 3 times.*killed by SIGSEGV"),
        ("nan", r"at step \d+ .*reward that is NaN or infinite"),
    ],
)
def test_a_task_that_keeps_failing_ends_the_run_with_its_cause(tmp_path, fault, cause):
    with pytest.raises(wm.RunFailed, match=cause):
        train(tmp_path, FAULTY | {"env.kwargs": {"fault": fault}}, debug=False)


@pytest.mark.parametrize("mode", [[], ["--debug"]], ids=["workers", "debug"])
def test_no_process_or_file_outlives_a_killed_parent(tmp_path, mode):
    pids, work, scratch = tmp_path / "pids", tmp_path / "work", tmp_path / "scratch"
    work.mkdir()
    scratch.mkdir()
    (work / "level.txt").write_text("found by its relative path")
    kwargs = {"fault": "hang", "children": str(pids), "reads": "level.txt"}
    config = config_file(tmp_path, FAULTY | {"env.kwargs": kwargs})
    arguments = ("run", "-c", config, "-o", tmp_path / "run", *mode)
    process = start(*arguments, cwd=work, env={"TMPDIR": str(scratch)})
    wait_for(lambda: pids.exists() and len(pids.read_text().split()) >= 6)
    process.kill()
    process.communicate(timeout=30)
    wait_for(lambda: not any(alive(int(pid)) for pid in pids.read_text().split()), 10)
    assert not list(scratch.glob("wm-*"))
    assert [path.name for path in work.iterdir()] == ["level.txt"]


def test_debug_mode_stops_at_a_breakpoint_in_a_rollout(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium, toy_envs\n"
        "class Mine(toy_envs.Match):\n"
        "    def step(self, action):\n"
        "        breakpoint()\n"
        "        return super().step(action)\n"
        "gymnasium.register('Mine-v0', Mine)\n"
    )
    config = config_file(tmp_path, {"env.id": "mine:Mine-v0", "collect.steps": 1})
    (tmp_path / "typed").write_text("print('stopped in', type(self).__name__)\nc\n")
    with (tmp_path / "typed").open() as typed:
        assert "stopped in Mine" in "".join(
            command("collect", "-c", config, "--debug", cwd=tmp_path, stdin=typed)
        )
