import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from support import ROOT, alive, command, config_file, results, start, train, wait_for

LONG = {"controller.max_generations": 80}


@pytest.fixture
def cluster():
    """Its address, what a command needs to join it, and the process that holds it."""
    with tempfile.TemporaryDirectory() as home:  # Short: Ray's sockets lie in it.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {"HOME": home, "RAY_AUTH_TOKEN": "0123456789abcdef", "PYTHONPATH": ""}
        Path(home, "ray").mkdir()
        program = [sys.executable, "-P", ROOT / "tests/ray_nodes.py", home]
        own = os.environ | variables | {"RAY_TMPDIR": home}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(program, env=own, cwd=home, **pipes) as holder:
            yield json.loads(holder.stdout.readline()), variables, holder


def test_two_nodes_give_the_spawn_pools_controller_though_one_is_lost(cluster, tmp_path):
    address, variables, holder = cluster
    (tmp_path / "mine.py").write_text((ROOT / "tests/toy_envs.py").read_text())
    pids = tmp_path / "pids"
    settings = {"env.id": "mine:Faulty-v0", "env.kwargs": {"children": str(pids)}, "ray": address}
    config = config_file(tmp_path, LONG | settings)
    process = start("run", "-c", config, "-o", "run", cwd=tmp_path, env=variables)
    log = tmp_path / "run/controller/metrics.jsonl"
    wait_for(lambda: process.poll() is not None or (log.exists() and log.stat().st_size > 2000))
    holder.stdin.write("kill\n")
    holder.stdin.flush()
    _, err = process.communicate(timeout=200)
    assert process.returncode == 0, err
    assert "its node was lost" in err
    spawned = train(tmp_path / "spawn", LONG | {"env.id": "toy_envs:Faulty-v0"}, debug=False)
    for key in ("controller_sha256", "real", "real_steps"):
        assert results(tmp_path / "run")[key] == spawned[key]
    wait_for(lambda: not any(alive(int(pid)) for pid in pids.read_text().split()), 20)
    assert not (tmp_path / "litter.ini").exists()


def test_a_users_module_travels_to_a_node_that_lacks_it(tmp_path, monkeypatch):
    from wm.pool.ray_cluster import _sources, ray_pool

    (tmp_path / "game").mkdir()
    (tmp_path / "game/__init__.py").write_text("from game.rules import LIVES")
    (tmp_path / "game/rules.py").write_text("LIVES = 3")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0123456789abcdef")
    # As long as macOS's, which left no room for the names of Ray's sockets.
    (long := tmp_path / ("T" * 40)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    monkeypatch.delenv("USERPROFILE", raising=False)
    with ray_pool("local", 1, 60, "game.rules") as pool:
        # Windows finds the home by USERPROFILE. Ray must see ours there, and tasks the user's.
        (head,) = (x for x in psutil.Process().children() if x.name() == "gcs_server")
        assert Path(head.environ()["USERPROFILE"], "ray_bootstrap_config.yaml").exists()
        homes = list(pool.map(os.getenv, [("HOME",), ("USERPROFILE",)]))
        assert homes == [os.environ.get("HOME"), None]
        (tmp_path / "game").rename(tmp_path / "gone")
        assert pool.result(pool.submit(eval, "__import__('game').LIVES", {})) == 3
    assert not os.environ["PYTHONBREAKPOINT"].startswith("ray")
    assert _sources("numpy") == _sources("")


def test_a_loop_on_ray_gives_the_controller_of_debug_mode(tmp_path):
    settings = {"loop.max_rounds": 1}
    arguments = ("loop", "-c", config_file(tmp_path, settings | {"ray": "local", "workers": 1}))
    command(*arguments, "-o", "run", cwd=tmp_path, env={"RAY_AUTH_TOKEN": "0123456789abcdef"})
    expected = train(tmp_path / "debug", settings, stage="loop")
    assert results(tmp_path / "run")["controller_sha256"] == expected["controller_sha256"]


@pytest.mark.parametrize("listening", [False, True], ids=["closed port", "not Ray"])
def test_an_unreachable_cluster_is_named(tmp_path, listening):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        address = f"127.0.0.1:{server.getsockname()[1]}"
        arguments = ("run", "-c", "smoke", "--set", f"ray={address}")
        variables = {"HOME": str(tmp_path), "RAY_AUTH_TOKEN": "0123456789abcdef"}
        _, err = command(*arguments, cwd=tmp_path, status=2, env=variables)
    assert f"Ray cluster answers at {address}" in err
    assert not (tmp_path / "runs").exists()
