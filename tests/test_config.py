import codecs
import json
import runpy

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from wm.config.document import parse
from wm.config.layers import layer_of, layer_of_assignments, layer_of_values, stack, validate
from wm.config.loading import load, preset_names, read_config
from wm.config.schema import FIELDS, Config, EnvConfig
from wm.config.writing import to_yaml
from wm.errors import BadInput

TEXT = "# café\nvae:\n  learning_rate: 1e-4\ncollect:\n  steps: 2e3\nrnn:\nseed: 010\n"


def read(folder, text):
    path = folder / "my.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_config(path)


def from_text(text):
    return validate(layer_of(parse(text, "my.yaml")))


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-16-le"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n").encode(),
        f"---\n{TEXT}---\n".encode(),
        json.dumps({"vae": {"learning_rate": "1E-4"}, "collect": {"steps": 2000.0}, "seed": 10}),
    ],
)
def test_files_as_people_save_them(tmp_path, data):
    config = read(tmp_path, data)
    assert (config.vae.learning_rate, config.collect.steps, config.seed) == (1e-4, 2000, 10)
    assert config.rnn == Config().rnn


BOMB = "env:\n kwargs:\n  a0: &a0 [1, 1, 1, 1, 1, 1]\n" + "".join(
    f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "vae:\n  latnet_size: 3",
            r"line 2: vae.latnet_size: unknown key; did you mean vae.latent_size",
        ),
        ("controler:\n  sigma: 3", r"line 1: controler: unknown key; did you mean controller"),
        ("sigma: 3", r"line 1: sigma: unknown key; did you mean controller.sigma"),
        ("seed: 1\nseed: 2", r"line 2: seed: is repeated \(first at .*line 1"),
        ("vae:\n\tbatches: 3", r"line 2: holds a tab"),
        ("controller:\n  sigma: 0,1", r"line 2: controller.sigma: 0,1 is a number with a comma"),
        ("controller: {sigma: 0,1}", r"line 1: controller.sigma: a number with a comma"),
        ("env:\n  kwargs:\n    g: 9,81", r"line 3: env.kwargs.g: 9,81 is a number with a comma"),
        ("collect:\n  steps: 50.000", r"line 2: collect.steps: 50.000 is ambiguous"),
        ("controller:\n  sigma: .nan", r"line 2: controller.sigma: .nan is not a finite number"),
        ("controller:\n  sigma: 'NaN'", r"line 2: controller.sigma: should be a finite number"),
        ("controller:\n  sigma: -1", r"line 2: controller.sigma: should be greater than 0; got -1"),
        ("collect:\n  steps: 2.5", r"line 2: collect.steps: should be a valid integer"),
        ("collect:\n  steps: yes", r"line 2: collect.steps: should be a number"),
        ("collect:\n  steps:", r"line 2: collect.steps: .*got nothing"),
        ("workers: 0", r"line 1: workers: should be auto or"),
        ("device: gpu", r"line 1: device: should be auto, cpu, cuda"),
        ("env:\n  crop: [5, 2, 0, 9]", r"line 2: env.crop: should be \[top, bottom"),
        (
            "evaluation:\n  stop_mode: time",
            r"line 2: evaluation.stop_mode: time needs evaluation.amount",
        ),
        ("seed:1", r"line 1: should hold `key: value` lines"),
        ("seed: 1\n---\nseed: 2", r"line 3: a second YAML document"),
        ("seed: !!python/name:os.system x", r"line 1: seed: the tag .* is not supported"),
        ('env: {kwargs: {map: "C:\\new"}}', r"line 1: env.kwargs.map: a Windows path"),
        ("extends: my.yaml", r"line 1: extends: a cycle: my.yaml -> my.yaml"),
        ("extends: dom", r"line 1: extends: dom is neither a file nor a preset; did you mean doom"),
        ("env: &a {kwargs: *a}", r"line 1: env.kwargs: \*a names no anchor"),
        pytest.param("seed: " + "[" * 5000, r"line 1: seed: is nested deeper than 20", id="deep"),
        pytest.param(BOMB, r"more than 10,000 values", id="aliases"),
        pytest.param("#" * 200_000, r"at most 128 KiB", id="large"),
    ],
)
def test_each_fault_gets_one_message_with_file_line_and_key(tmp_path, text, message):
    with pytest.raises(BadInput, match=rf"my\.yaml.*{message}") as raised:
        read(tmp_path, text)
    assert "\n" not in str(raised.value)


def test_extends_stacks_files_and_presets_and_expands_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "base.yaml").write_text("extends: doom\nenv: {kwargs: {frame_skip: 2}}\nseed: 4")
    (tmp_path / "inner").mkdir()
    config = read(tmp_path / "inner", "extends: ~/base.yaml\nseed: 5\nenv:\nlogging: {comet: off}")
    assert config.env.kwargs == {"frame_skip": 2, "screen_resolution": "RES_160X120"}
    assert (config.seed, config.env.time_limit, config.logging.comet) == (5, 525, "off")
    assert read(tmp_path, "extends: doom\nenv: {kwargs: {}}").env.kwargs == {}


def test_anchors_and_merges_work(tmp_path):
    config = read(
        tmp_path, "vae: &both {batches: 7, batch_size: 3}\nrnn: {<<: *both, batch_size: 4}"
    )
    assert (config.rnn.batches, config.rnn.batch_size) == (7, 4)


def test_set_takes_yaml_values_and_names_itself_in_errors():
    sets = ["env.kwargs.frame_skip=1", "env.resize=[8, 8]", "vae.learning_rate=1e-5", "env.crop="]
    config = validate(stack([load("doom").layer, layer_of_assignments(sets)]))
    assert (config.env.kwargs["frame_skip"], config.env.resize, config.env.crop) == (
        1,
        [8, 8],
        None,
    )
    assert config.vae.learning_rate == 1e-5
    for assignment, message in {"seed": "KEY=VALUE", "sed=1": "--set: sed: unknown key"}.items():
        with pytest.raises(BadInput, match=message):
            layer_of_assignments([assignment])


@pytest.mark.parametrize("name", preset_names())
def test_a_printed_preset_reads_back_the_same(name):
    config = read_config(name)
    assert from_text(to_yaml(config, comments=True)) == config


TRICKY = st.sampled_from(["1e3", "no", "None", "nan", "0,5", "~", "a: b", "<<", "010", "C:\n", ""])
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=9)
    | TRICKY,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text(max_size=5) | TRICKY, inner, max_size=3)
    ),
    max_leaves=8,
)


@given(JSON)
def test_any_kwargs_survive_being_written(value):
    config = Config(env=EnvConfig(kwargs={"value": value}))
    assert from_text(to_yaml(config)) == config
    assert yaml.safe_load(to_yaml(config))["env"]["kwargs"] == {"value": value}


PIECES = [
    *":-[]{},&*!|>'\"#\n\t ?%\\",
    "\n  ",
    ": ",
    "<<",
    "1e999",
    "9" * 5000,
    "\0",
    "env",
    "kwargs",
    "seed",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_is_a_config_or_one_message(text):
    try:
        assert isinstance(from_text(text), Config)
    except BadInput as error:
        assert str(error).startswith("my.yaml")


@given(st.sampled_from(sorted(FIELDS)), JSON)
def test_any_value_for_any_key_is_taken_or_refused_by_name(key, value):
    try:
        assert isinstance(
            validate(layer_of_assignments([f"{'.'.join(key)}={json.dumps(value)}"])), Config
        )
    except BadInput as error:
        assert ".".join(key) in str(error)


def test_the_reference_is_up_to_date_and_explains_every_key():
    assert all(field.description for field in FIELDS.values())
    assert (ROOT / "docs/config-reference.md").read_text() == runpy.run_path(
        ROOT / "docs/reference.py"
    )["reference"](), "run `make docs`"


def test_a_blank_list_is_empty():
    lists = [key for key, value in Config().flat().items() if value == []]
    assert len(lists) > 1
    assert validate(layer_of_values(dict.fromkeys(lists), "here")) == Config()
