import json
import logging
import shutil
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import command, config_file, contents, results, train

import wm
from wm import files
from wm.config import frozen_defaults
from wm.config.document import Node
from wm.config.schema import Config, RnnConfig
from wm.errors import DamagedFile
from wm.run.folder import Run
from wm.run.lineage import STAGES, changes, world_model_identity
from wm.run.snapshots import read_snapshot, write_snapshot, write_weights

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(autouse=True)
def messages(caplog):
    caplog.set_level(logging.INFO, "wm")


def kept(run, original):
    """The stages whose record, with its time, is still the original's."""
    return [s for s in STAGES if Run(run).stage(s).read() == Run(original).stage(s).read()]


@pytest.mark.parametrize(
    ("key", "value", "first"),
    [
        ("env.action_repeat", 2, "collect"),
        ("vae.kl_weight", 2, "vae"),
        ("rnn.hidden_size", 8, "rnn"),
        ("controller.max_generations", 2, "controller"),
        ("controller.validation_episodes", 1, "selection"),
        ("evaluation.episodes", 2, "evaluation"),
    ],
)
def test_a_changed_setting_reruns_only_what_depends_on_it(
    pixel_run, run, caplog, key, value, first
):
    train(run, {key: value})
    assert kept(run, pixel_run) == list(STAGES[: STAGES.index(first)])
    assert f"Out of date: {first}" in caplog.text
    assert f"{key} changed from" in caplog.text
    assert results(run / "set-aside/0000") == results(pixel_run)
    assert train(run)["real"] == results(pixel_run)["real"]
    assert kept(run, pixel_run)[:5] == list(STAGES[:5])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("vae.schedule", "constant"),
        ("vae.kl_warmup", 1),
        ("vae.free_bits", 5),
        ("rnn.schedule", "constant"),
        ("rnn.termination_weight", 1),
    ],
)
def test_a_training_setting_reaches_the_weights(pixel_run, run, key, value):
    stage = key.partition(".")[0]
    train(run, {key: value}, stage=stage)
    before, after = (
        files.read_arrays(folder / stage / "best.safetensors")[0] for folder in (pixel_run, run)
    )
    assert any((before[name] != after[name]).any() for name in before)


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_collected_box_actions_have_the_correlation_that_is_set(tmp_path, correlation):
    settings = {"env.id": "Pendulum-v1", "env.time_limit": 200, "collect.task_steps": 200}
    train(tmp_path, settings | {"collect.correlation": correlation}, stage="collect")
    episodes = [np.load(path)["action"][:, 0] for path in tmp_path.glob("collect/episodes/*.npz")]
    pairs = np.concatenate([[actions[:-1], actions[1:]] for actions in episodes], 1)
    assert np.corrcoef(pairs)[0, 1] == pytest.approx(correlation, abs=0.15)


def test_evolution_without_checkpoints_writes_none_and_ends_the_same(pixel_run, tmp_path):
    train(tmp_path, {"logging.save_checkpoints": False})
    assert (pixel_run / "controller/last.safetensors").exists()
    assert not (tmp_path / "controller/last.safetensors").exists()
    assert results(tmp_path)["controller_sha256"] == results(pixel_run)["controller_sha256"]


def test_settings_without_effect_on_the_result_rerun_nothing(pixel_run, run):
    train(run, {"workers": 3, "logging.scalar_frequency": 2, "vae.seed": 0})
    assert kept(run, pixel_run) == list(STAGES)
    assert not (run / "set-aside").exists()


def test_from_shares_a_world_model_and_the_new_run_stands_alone(pixel_run, run, tmp_path):
    settings = {"seed": 3, "controller.temperature": 0.5}
    train(tmp_path / "new", settings, stage="controller", from_run=run)
    shutil.rmtree(run)
    moved = (tmp_path / "new").rename(tmp_path / "moved")
    wm.train(moved / "config.yaml", moved, debug=True)
    assert kept(moved, pixel_run) == ["collect", "vae", "rnn"]


def test_from_lends_only_the_stages_before_the_command(pixel_run, tmp_path):
    train(tmp_path, {"seed": 3}, stage="rnn", from_run=pixel_run)
    assert kept(tmp_path, pixel_run) == ["collect", "vae"]
    with pytest.raises(wm.BadInput, match="was trained on wm/Dodge-v0"):
        wm.train("cartpole", tmp_path / "other", from_run=pixel_run)


@pytest.mark.parametrize(
    "name",
    [
        "collect/episodes/00001-0000.npz",
        "collect/index.json",
        "vae/best.safetensors",
        "rnn/best.safetensors",
        "rnn/stage.json",
        "controller/candidates.safetensors",
        "selection/agent.safetensors",
    ],
)
def test_a_damaged_file_is_named_and_made_again(pixel_run, run, caplog, name):
    data = (run / name).read_bytes()
    (run / name).write_bytes(data[:-9] + b"\0damaged\0")
    assert train(run)["controller_sha256"] == results(pixel_run)["controller_sha256"]
    assert f"{run / name} is damaged" in caplog.text
    assert name.endswith("stage.json") or (run / name).read_bytes() == data


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, caplog):
    train(tmp_path / "run", {"logging.checkpoint_seconds": 0})
    (tmp_path / "run/controller/last.safetensors").write_bytes(b"")
    next((tmp_path / "run/cache").iterdir()).write_bytes(b"")
    longer = {"controller.max_generations": 6}
    ours, straight = (train(tmp_path / name, longer) for name in ("run", "straight"))
    assert ours["controller_sha256"] == straight["controller_sha256"]
    assert "last.safetensors is damaged" in caplog.text


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named_and_the_last_checkpoint_survives(run, tmp_path):
    checkpoint, longer = run / "controller/last.safetensors", {"controller.max_generations": 6}
    files.temporary_name(checkpoint).symlink_to("/dev/full")
    with pytest.raises(wm.RunFailed, match=r"last\.safetensors cannot be written: No space left"):
        train(run, longer)
    assert Run(run).stage("controller").restore()[1]["generation"] == 4
    assert (
        train(run, longer)["controller_sha256"]
        == train(tmp_path / "b", longer)["controller_sha256"]
    )


def test_any_changed_byte_of_a_weights_file_is_noticed(tmp_path):
    path = tmp_path / "weights"
    files.write_arrays(path, {"w": np.arange(6.0).reshape(2, 3)}, {"step": 7})
    data = path.read_bytes()

    @given(st.integers(0, len(data) - 1), st.integers(1, 255), st.booleans())
    def check(position, flip, cut):
        changed = data[:position] + bytes([data[position] ^ flip]) + data[position + 1 :]
        path.write_bytes(data[:position] if cut else changed)
        try:
            arrays, facts = files.read_arrays(path)
        except (DamagedFile, wm.BadInput) as error:
            assert str(path) in str(error)
        else:
            assert (arrays["w"].tolist(), facts) == ([[0, 1, 2], [3, 4, 5]], {"step": 7})

    check()


def test_a_second_process_is_refused(run, tmp_path):
    with Run(run).locked():
        before = contents(run)
        _, err = command(
            "run", "-c", config_file(tmp_path, {"seed": 1}), "-o", run, cwd=tmp_path, status=2
        )
        assert "in use by another wm process" in err
        assert contents(run) == before


@pytest.mark.parametrize("name", ["thesis.txt", "config.yaml", "run.json"])
def test_a_folder_that_is_not_a_run_is_never_written_over(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for target in (tmp_path, tmp_path / name):
        with pytest.raises(wm.BadInput, match="is not a run"):
            train(target)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


def test_a_newer_format_is_refused_by_name(run):
    (run / "run.json").write_text('{"wm_format": 99}')
    for use in (wm.load, wm.evaluate, wm.diagnose, wm.DreamEnv, train):
        with pytest.raises(wm.BadInput, match="format version 99"):
            use(run)


def test_a_run_records_its_software_and_command(pixel_run):
    (entry,) = json.loads((pixel_run / "provenance.json").read_text())
    assert entry["packages"]["numpy"] == np.__version__
    assert entry["command"]
    assert entry["git"] is None or len(entry["git"]["commit"]) == 40


def test_models_that_are_written_again_keep_their_stored_bytes(tmp_path):
    with zipfile.ZipFile(FIXTURES / f"format-{files.FORMAT}.zip") as archive:
        archive.extractall(tmp_path)
    snapshot = read_snapshot(tmp_path / "run")
    write_snapshot(tmp_path / "agent", snapshot)
    write_weights(tmp_path / "vae", snapshot.encoder)
    write_weights(tmp_path / "rnn", snapshot.model)
    for name, stored in {"agent": "selection/agent", "vae": "vae/best", "rnn": "rnn/best"}.items():
        assert (tmp_path / name).read_bytes() == (
            tmp_path / f"run/{stored}.safetensors"
        ).read_bytes()


@pytest.mark.parametrize("version", range(1, files.FORMAT + 1))
def test_a_stored_run_of_every_format_opens_whole(tmp_path, version):
    """The archives are never made again: they stand for what users have stored."""
    with zipfile.ZipFile(FIXTURES / f"format-{version}.zip") as archive:
        archive.extractall(tmp_path)
    run, recorded = tmp_path / "run", json.loads((tmp_path / "actions.json").read_text())
    stored = results(run)
    for source in (run, tmp_path / "agent.safetensors"):
        agent, env = wm.load(source), gymnasium.make("wm/Dodge-v0")
        observation, _ = env.reset(seed=0)
        for action in recorded:
            assert agent.act(observation) == action
            observation, *_ = env.step(action)
    assert wm.train(run / "config.yaml", run, debug=True)["seconds"] == stored["seconds"]
    next(run.rglob("*.npz")).unlink()
    repaired = wm.train(run / "config.yaml", run, debug=True)
    assert repaired["stage_seconds"]["vae"] == stored["stage_seconds"]["vae"]
    assert wm.evaluate(run, debug=True)["real"].items() >= stored["real"].items()
    assert wm.DreamEnv(run).reset(seed=0)[0].shape == (16, 16, 3)
    longer = {"controller.max_generations": stored["generations"] + 1}
    extended = wm.train(run / "config.yaml", run, overrides=longer, debug=True)
    assert extended["stage_seconds"]["rnn"] == stored["stage_seconds"]["rnn"]
    assert extended["generations"] == stored["generations"] + 1
    loop, more = tmp_path / "loop", {"loop.max_rounds": 2}
    first = (loop / "loop/round-0001/stage.json").read_text()
    assert (
        wm.train(loop / "config.yaml", loop, stage="loop", overrides=more, debug=True)["rounds"]
        == 2
    )
    assert (loop / "loop/round-0001/stage.json").read_text() == first


def test_an_argument_that_is_null_differs_from_none_given():
    assert changes({}, {"env.kwargs.map_name": None}) == ["env.kwargs.map_name"]
    assert changes({}, {"controller.trust": None}) == []


def test_a_new_key_leaves_the_identity_of_a_world_model_alone(monkeypatch):
    config = Config().changed(rnn={"hidden_size": 7})
    before, flat = world_model_identity(config), Config.flat
    monkeypatch.setattr(Config, "flat", lambda self: flat(self) | {"rnn.new_key": 1})
    frozen = frozen_defaults() | {("rnn", "new_key"): Node(1, "")}
    monkeypatch.setattr("wm.run.lineage.frozen_defaults", lambda: frozen)
    assert world_model_identity(config) == before != world_model_identity(Config())


def test_borrowed_episodes_leave_the_keys_of_later_stages_to_the_file(pixel_run, tmp_path):
    path = config_file(tmp_path, {"collect.mirror": [0, 2, 1], "collect.hold": 9})
    wm.train(path, tmp_path / "run", stage="vae", from_run=pixel_run, debug=True)
    collect = Run(tmp_path / "run").config().collect
    assert (collect.mirror, collect.hold) == ([0, 2, 1], Run(pixel_run).config().collect.hold)


@pytest.mark.parametrize(
    "bad", [{"collect.mirror": [1, 0]}, {"controller.foresight": [2], "controller.hidden_size": 3}]
)
def test_misfits_are_refused_untouched_where_no_environment_is_needed(run, bad):
    before = contents(run)
    with pytest.raises(wm.BadInput, match=f"{next(iter(bad))}: needs"):
        train(run, bad | {"controller.validation_episodes": 0, "evaluation.episodes": 0})
    assert contents(run) == before


def test_the_frozen_defaults_cover_every_key_and_those_of_format_1_never_change():
    frozen = {".".join(key): node.plain() for key, node in frozen_defaults().items()}
    plant = {f"plant.{key}": value for key, value in Config().plant}
    assert frozen.keys() == Config().flat().keys() | plant.keys()
    since = {"controller.optimiser": "cma", "controller.learning_rate": 0.01, "vae.form": "vae"}
    since |= {"rnn.form": "lstm", "rnn.discount": None, "rnn.value_batches": 150}
    since |= {"loop.validation_share": None, "evaluation.time_limit": 1000, "data.sources": []}
    since |= {"env.wrappers": [], "env.single_instance": False, "env.read": {}}
    since |= {f"data.{key}": value for key, value in Config().data} | {"rnn.pessimism": 0}
    since |= plant | {"loop.correlation": None, "controller.largest_lead": 3}
    since |= {"controller.look_ahead": False, "method": "paper", "loop.validation_steps": None}
    assert {key: frozen.pop(key) for key in since} == since
    assert (
        files.digest(frozen) == "240d9721f12752b2b31f777f883ff32565550885faa6916e0864c13cbff9a418"
    )


def test_a_changed_default_leaves_stored_runs_alone_and_reaches_new_ones(tmp_path, monkeypatch):
    """The stored run predates `rnn.weight_decay`, and names `rnn.reward_weight`."""
    with zipfile.ZipFile(FIXTURES / "format-1.zip") as archive:
        archive.extractall(tmp_path)
    run, identity = Run(tmp_path / "run"), world_model_identity(Run(tmp_path / "run").config())
    mine, stored = yaml.safe_load((run / "config.yaml").read_text()), results(run.path)
    assert "rnn.weight_decay" not in run.stage("rnn").read().settings
    del mine["rnn"]["reward_weight"]
    try:
        with monkeypatch.context() as patch:
            patch.setattr(RnnConfig.model_fields["weight_decay"], "default", 0.5)
            patch.setattr(RnnConfig.model_fields["reward_weight"], "default", 9.0)
            RnnConfig.model_rebuild(force=True)
            patch.setattr(Config.model_fields["rnn"], "default", RnnConfig())
            Config.model_rebuild(force=True)
            assert world_model_identity(run.config()) == identity
            for config in (run / "config.yaml", mine):
                assert wm.train(config, run.path, debug=True)["seconds"] == stored["seconds"]
            wm.train(mine, tmp_path / "new", stage="collect", debug=True)
            new = Run(tmp_path / "new").config().rnn
            assert (new.weight_decay, new.reward_weight) == (0.5, 9)
    finally:
        RnnConfig.model_rebuild(force=True)
        Config.model_rebuild(force=True)
