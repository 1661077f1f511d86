import json
import re

import gymnasium
import pytest
from PIL import Image
from support import ROOT, command, config_file, contents, results, start, train

import wm
from wm.seeds import Purpose, seeds


def test_the_smoke_preset_from_start_to_end(tmp_path):
    out, err = command("run", "-c", "smoke", cwd=tmp_path)
    run = tmp_path / "runs/smoke"
    stored = results(run)
    assert {"mean", "std", "ci95", "episodes"} <= set(stored["real"]) & set(stored["random"])
    assert {
        "dream",
        "real_steps",
        "seconds",
        "generations",
        "stop_reason",
        "controller_sha256",
    } <= set(stored)
    for name in ("dream", "real", "random"):
        assert re.search(rf"(?m)^{name} +[\d.]+ +-?[\d.]+ to [\d.]+", out)
    assert f"real steps: {stored['real_steps']:,}" in out
    assert all(
        re.search(rf"{stage} *: +\d+%.*<", err) for stage in ("collect", "vae", "rnn", "controller")
    )
    assert (run / "report.html").exists()
    assert list(run.glob("tensorboard/events.*"))
    assert not (run / "comet").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]

    before = contents(run)
    again = json.loads(command("evaluate", run, "--json", cwd=tmp_path)[0])
    assert (again["real"], again["random"]) == (stored["real"], stored["random"])
    assert contents(run) == before


def test_the_staged_commands_and_root_scripts_add_up_to_a_run(pixel_run, tmp_path):
    options = ("-c", config_file(tmp_path), "-o", "a run; $(x)", "--debug")
    run = tmp_path / "a run; $(x)"
    command("collect", *options, cwd=tmp_path)
    for stage, later in [("vae", "rnn"), ("rnn", "controller"), ("controller", None)]:
        command(*options, "--disable-comet", script=f"train_{stage}.py", cwd=tmp_path)
        assert (run / stage / "stage.json").exists()
        assert not (later and (run / later).exists())
    assert results(run)["controller_sha256"] == results(pixel_run)["controller_sha256"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "-c", "smok"], "did you mean smoke"),
        (["run", "-c", "smoke", "--set", "vae.batches=many"], "--set: vae.batches: should be"),
        (["run", "-c", "smoke", "--set", "collect.mirror=Auto"], "should list what each action"),
        (["run", "-c", "bad.yaml"], "bad.yaml, line 2: env.id: unknown environment Nothing-v0"),
        (["run", "-c", "smoke", "--from", "."], ". is not a run folder"),
        (["evaluate", "nowhere"], "nowhere does not exist"),
        (["sweep", "-c", "smoke", "--vary", "controller.sigma=[1, -1]"], "greater than 0"),
    ],
)
def test_bad_input_is_one_message_and_status_2(tmp_path, arguments, message):
    (tmp_path / "bad.yaml").write_text("env:\n  id: Nothing-v0\n")
    out, err = command(*arguments, cwd=tmp_path, status=2)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert not (tmp_path / "runs").exists()


def test_a_reader_that_leaves_early_causes_no_traceback(tmp_path):
    with start("config", cwd=tmp_path) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 1)


def test_a_failed_run_has_status_1(tmp_path):
    config = config_file(
        tmp_path, {"env.id": "toy_envs:Faulty-v0", "env.kwargs": {"fault": "raise"}}
    )
    assert "the pole fell over" in command("run", "-c", config, cwd=tmp_path, status=1)[1]


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ("--help", "train-controller"),
        ("compare run", "validation"),
        ("check --data log.csv --observation a --action u --reward r", "a vector of 1"),
    ],
)
def test_a_command_that_runs_no_model_does_not_import_torch(run, arguments, printed):
    rows = (f"{n % 7 / 10},{n % 11 / 10},{n % 13 / 10}\n" for n in range(1000))
    (run.parent / "log.csv").write_text("a,u,r\n" + "".join(rows))
    out, err = command(*arguments.split(), cwd=run.parent, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert printed in out and "click" in err
    assert "torch" not in err


def test_config_prints_a_file_that_check_accepts(tmp_path):
    (tmp_path / "mine.yaml").write_text(command("config", "smoke", cwd=tmp_path)[0])
    assert (
        "# Candidates in a generation.\n  population_size: 8"
        in (tmp_path / "mine.yaml").read_text()
    )
    out, _ = command("check", "-c", "mine.yaml", cwd=tmp_path)
    assert "image 32 x 32 x 3" in out
    assert "75 weights" in out
    assert all(re.search(rf"{name}: +about \d", out) for name in ("time", "memory", "disk"))
    assert [path.name for path in tmp_path.iterdir()] == ["mine.yaml"]


def test_a_loaded_agent_scores_on_the_plain_environment_what_the_run_reported(tmp_path):
    settings = {"env.action_repeat": 3, "env.crop": [4, 32, 0, 32], "env.resize": [8, 16]}
    reported = train(tmp_path / "run", settings)["real"]["mean"]
    command("export", "run", "agent.safetensors", cwd=tmp_path)
    (tmp_path / "run").rename(tmp_path / "elsewhere")
    agent, env = (
        wm.load(tmp_path / "agent.safetensors"),
        gymnasium.make("wm/Dodge-v0", max_episode_steps=50),
    )
    total = 0
    for seed in seeds(0, Purpose.TEST, count=5):
        (observation, _), over, actions = env.reset(seed=seed), False, []
        agent.reset()
        while not over:
            actions.append(agent.act(observation))
            observation, reward, terminated, truncated, _ = env.step(actions[-1])
            total, over = total + reward, terminated or truncated
        assert actions == [actions[step - step % 3] for step in range(len(actions))]
    assert total / 5 == reported


def test_export_does_not_replace_another_file(pixel_run, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(wm.BadInput, match="not an exported agent"):
        wm.export(pixel_run, tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("name", ["agent.cpp", "agent.pt", "agent.onnx.gz"])
def test_export_refuses_a_suffix_that_it_cannot_write(pixel_run, tmp_path, name):
    with pytest.raises(wm.BadInput, match=r"use \.safetensors, \.onnx or \.c"):
        wm.export(pixel_run, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_evaluation_by_episodes_iterations_and_time(run):
    def real(**evaluation):
        return train(run, {"evaluation": evaluation})["real"]

    assert real(amount=3)["episodes"] == 3
    assert real(stop_mode="iterations", amount=7)["max"] == 7
    cut = train(run, {"evaluation": {"stop_mode": "time", "amount": 1e-9}})
    assert cut["real"]["max"] == cut["random"]["max"] == cut["dream"]["steps"] == 1
    assert real(stop_mode="time", amount=600)["min"] > 7
    first, other = (wm.evaluate(run, episodes=12, seed=seed, debug=True) for seed in (1, 2))
    assert first["real"]["episodes"] == 12
    assert first != other


def test_a_clock_gives_fast_random_play_no_more_steps_than_the_controller(tmp_path):
    timed = {"evaluation": {"stop_mode": "time", "amount": 0.01}}
    train(tmp_path, timed | {"env.id": "toy_envs:Match-v0", "env.time_limit": 200})
    scores = json.loads((tmp_path / "evaluation/episodes.json").read_text())
    real, random = ([row["steps"] for row in scores[name]] for name in ("real", "random"))
    assert real == random
    assert results(tmp_path)["dream"]["steps"] == min(real)


def test_clips(pixel_run, tmp_path):
    wm.evaluate(pixel_run, episodes=1, video=tmp_path / "clip.gif", debug=True)
    with Image.open(tmp_path / "clip.gif") as clip:
        assert clip.n_frames > 10
    with pytest.raises(wm.BadInput, match="should end in"):
        wm.evaluate(pixel_run, video=tmp_path / "clip.txt")
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    wm.evaluate(pixel_run, episodes=1, video=tmp_path / "clip.mp4", debug=True)
    assert ffmpeg.count_frames_and_secs(str(tmp_path / "clip.mp4"))[0] > 10


def test_the_example_in_the_docs_runs(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    (tmp_path / "example.py").write_text(example[1])
    out, _ = command(script=tmp_path / "example.py", cwd=tmp_path)
    assert re.search(r"real return: [\d.]+\nour own episode: [\d.]+\ndreamt reward: [\d.]+", out)
