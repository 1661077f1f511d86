import io
import json
import socket
import subprocess
import sys
import urllib.request
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from support import command, config_file, metrics, results, start, train, wait_for

from wm.run.folder import Run
from wm.tracking.base import as_hyperparameters

BOARD = {"logging.tensorboard": True}


@contextmanager
def tensorboard(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [
        "--logdir",
        folder,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--load_fast",
        "false",
    ]
    server = subprocess.Popen(
        [sys.executable, "-m", "tensorboard.main", *options], stderr=subprocess.DEVNULL
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/data/{path}", data, {"Content-Type": "text/plain"}
        )
        try:
            with opener.open(request, timeout=10) as response:
                return json.load(response)
        except OSError:
            return {}

    try:
        yield ask
    finally:
        server.kill()
        server.wait()


def test_each_run_is_one_row_with_every_key_and_its_latest_scores(tmp_path):
    runs = tmp_path / "runs"
    train(runs / "changed", BOARD)
    train(runs / "changed", BOARD | {"controller.temperature": 0.5, "evaluation.episodes": 3})
    train(runs / "borrowed", BOARD | {"seed": 1}, from_run=runs / "changed")
    endless = config_file(tmp_path, BOARD | {"vae.batches": 10**7, "env.resize": [8, 8]})
    process = start("run", "-c", endless, "-o", runs / "killed", "--debug", cwd=tmp_path)
    wait_for(
        lambda: any(b"vae/loss" in path.read_bytes() for path in runs.glob("killed/tensorboard/*"))
    )
    process.kill()
    process.communicate()

    statuses = ["STATUS_UNKNOWN", "STATUS_SUCCESS"]
    query = {"experimentName": "", "allowedStatuses": statuses, "startIndex": 0, "sliceSize": 100}
    with tensorboard(runs) as ask:

        def loaded():
            groups = ask("plugin/hparams/session_groups", query).get("sessionGroups", [])
            return len(groups) >= 3 and json.dumps(groups).count("eval_std") >= 4 and groups

        groups = wait_for(loaded)
        images = ask("plugin/images/tags")
    rows = {group["name"].partition("/")[0]: group for group in groups}
    assert len(groups) == 3
    for name in ("changed", "borrowed", "killed"):
        expected = as_hyperparameters(Run(runs / name).config().flat())
        assert {k: v for k, v in rows[name]["hparams"].items() if k != "world_model"} == expected
    assert rows["killed"]["hparams"]["env.resize"] == "[8, 8]"
    assert rows["killed"]["hparams"]["controller.target_return"] == "null"
    worlds = [rows[name]["hparams"]["world_model"] for name in ("changed", "borrowed", "killed")]
    assert worlds[0] == worlds[1] != worlds[2]
    for name in ("changed", "borrowed"):
        shown = {metric["name"]["tag"]: metric["value"] for metric in rows[name]["metricValues"]}
        assert shown["evaluation/eval_mean"] == pytest.approx(results(runs / name)["real"]["mean"])
        assert shown["evaluation/dream_return"] == pytest.approx(
            results(runs / name)["dream"]["mean"]
        )
        for stage in ("vae", "rnn"):
            last = metrics(runs / name, stage)[-1]["validation_loss"]
            assert shown[f"{stage}/validation_loss"] == pytest.approx(last)
    assert "vae/reconstructions" in images["changed/tensorboard"]


def test_comet_offline_gets_the_parameters_scalars_and_images(tmp_path):
    config = config_file(tmp_path, {"logging.comet": "offline"})
    command("run", "-c", config, "-o", "run", "--debug", cwd=tmp_path)
    (path,) = (tmp_path / "run/comet").glob("*.zip")
    with zipfile.ZipFile(path) as archive:
        assert not json.loads(archive.read("experiment.json"))["customer_error_reported"]
        payloads = [
            json.loads(line)["payload"] for line in archive.read("messages.json").splitlines()
        ]
        uploads = [p for p in payloads if p.get("additional_params", {}).get("figName")]
        pictures = [
            np.asarray(Image.open(io.BytesIO(archive.read(p["file_path"])))) for p in uploads
        ]
    params = {p["param"]["paramName"]: p["param"]["paramValue"] for p in payloads if p.get("param")}
    assert as_hyperparameters(Run(tmp_path / "run").config().flat()).items() <= params.items()
    logged = [p["metric"] for p in payloads if p.get("metric")]
    best = [(m["step"], m["metricValue"]) for m in logged if m["metricName"] == "controller/best"]
    assert best == [(row["step"], row["best"]) for row in metrics(tmp_path / "run", "controller")]
    last = np.asarray(Image.open(max((tmp_path / "run/vae/images").iterdir())))
    assert any(np.array_equal(last, picture) for picture in pictures)

    command("collect", "-c", config, "-o", "off", "--debug", "--disable-comet", cwd=tmp_path)
    assert not (tmp_path / "off/comet").exists()


def test_mlflow_in_a_local_database(tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    outcome = train(tmp_path / "run", {"logging.mlflow": uri})
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)  # MLflow 3.0 lists artifacts by it.
    client = mlflow.MlflowClient(uri)
    (logged,) = client.search_runs([client.get_experiment_by_name("wm").experiment_id])
    assert (logged.data.params["vae.channels"], logged.info.status) == ("[8, 16]", "FINISHED")
    assert logged.data.metrics["evaluation/eval_mean"] == outcome["real"]["mean"]
    assert len(client.list_artifacts(logged.info.run_id, "vae")) == 10


def test_weights_and_biases_offline(tmp_path):
    pytest.importorskip("wandb")
    config = config_file(tmp_path, {"logging.wandb": "offline"})
    home = {"HOME": str(tmp_path)}
    _, err = command("run", "-c", config, "-o", "run", "--debug", cwd=tmp_path, env=home)
    assert "failed" not in err
    (log,) = (tmp_path / "run/wandb").glob("offline-run-*/*.wandb")
    for text in (b"controller.population_size", b"controller/best_std", b"evaluation/eval_mean"):
        assert text in log.read_bytes()
    assert list(log.parent.rglob("*.png"))


def test_a_tracker_that_fails_warns_once_and_training_goes_on(pixel_run, tmp_path, caplog):
    train(tmp_path, stage="collect")
    (tmp_path / "tensorboard").write_text("a file is in the way")
    (tmp_path / "vae").mkdir()
    (tmp_path / "vae/images").write_text("and here, once training is under way")
    assert train(tmp_path, BOARD)["controller_sha256"] == results(pixel_run)["controller_sha256"]
    assert caplog.text.count("TensorBoard failed") == caplog.text.count("JSON Lines failed") == 1
