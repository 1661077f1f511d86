import pytest
from support import command, metrics, results

import wm
from wm.run.folder import Run
from wm.run.request import make_request

FIVE_SECTIONS = """
experiment_parameters:
  population_size: 6
  sigma: 2e-1
  number_of_samples: 3
  number_of_evaluations: 7
  target_return:
  stop_when_total_reward_exceeded: False
  time_limit: 9
  max_generations: 4
  manual_seed: 11
evaluation_parameters:
  evaluate_final_on_actual_environment: True
  evaluation_stop_mode: "iterations"
  evaluation_amount: 8
rnn_parameters:
  rnn_dir: "RUN"
  temperature: 0.6
trainer_parameters:
  gpu: -1
  num_workers: 1
logging_parameters:
  debug: False
  display_progress_bars: False
  save_model_checkpoints: True
  evaluate_final_on_actual_environment: False
  scalar_log_frequency: 2
  save_dir: "logs/"
"""


@pytest.fixture
def write(pixel_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*replacements):
        text = FIVE_SECTIONS
        for old, new in [*replacements, ("RUN", str(pixel_run))]:
            text = text.replace(old, new)
        (tmp_path / "old.yaml").write_text(text)
        return tmp_path / "old.yaml"

    return write


def test_the_script_reads_every_key(write, pixel_run, tmp_path):
    _, err = command("-c", write(), "--disable-comet", script="train_controller.py", cwd=tmp_path)
    run = tmp_path / "logs/version_0"
    config = Run(run).config()
    expected = {"population_size": 6, "sigma": 0.2, "number_of_samples": 3, "time_limit": 9}
    expected |= {"number_of_evaluations": 7, "temperature": 0.6, "target_return": None}
    assert config.controller.model_dump(include=set(expected)) == expected
    assert (config.seed, config.device, config.workers) == (11, "cpu", 1)
    assert Run(run).stage("rnn").read() == Run(pixel_run).stage("rnn").read()
    assert [row["step"] for row in metrics(run, "controller")] == [2, 4]
    assert (results(run)["real"]["episodes"], results(run)["real"]["mean"]) == (5, 8)
    assert "%|" not in err


def test_switches_and_numbered_folders(write, tmp_path):
    (tmp_path / "logs/version_6").mkdir(parents=True)
    path = write(
        ("debug: False", "debug: True"),
        ("environment: True", "environment: False"),
        ("checkpoints: True", "checkpoints: False"),
    )
    assert make_request(path, {}).debug
    outcome = wm.train(path, stage="controller", overrides={"logging.report": False})
    assert outcome["run"] == str(tmp_path / "logs/version_7")
    assert (outcome["real"]["episodes"], outcome["real_steps"]) == (0, 400)
    assert not (tmp_path / "logs/version_7/controller/last.safetensors").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "sigma",
            "sigmma",
            "line 4: experiment_parameters.sigmma: .*did you mean experiment_parameters.sigma",
        ),
        ("size: 6", "size: 1", r"line 3 \(population_size\)"),
        ("gpu: -1", "gpu: 99", r"line 20 \(gpu\): device: cuda:99 is not available"),
        ("RUN", "nowhere", r"line 17 \(rnn_dir\): nowhere does not exist"),
    ],
)
def test_faults_are_named_in_the_files_own_words(write, tmp_path, old, new, message):
    with pytest.raises(wm.BadInput, match=message):
        wm.train(write((old, new)))
    assert not (tmp_path / "logs").exists()
