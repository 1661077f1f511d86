"""The functions that `import wm` offers. Heavy modules are imported on first use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wm import files
from wm.compute.garbage import uncollected
from wm.config import ConfigSource, layer_of_values, validate
from wm.config.document import Node
from wm.errors import BadInput, WmError
from wm.run.folder import RESULTS, Run
from wm.run.provenance import module_folders
from wm.run.request import Request, make_request
from wm.run.results import gather
from wm.seeds import private_global_random
from wm.tools.report.kept import kept_diagnosis

if TYPE_CHECKING:
    from wm.tools.agent import Agent

_STAGES = ("collect", "vae", "rnn", "controller", "loop")


def train(
    config: ConfigSource,
    output: str | Path | None = None,
    *,
    stage: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    from_run: str | Path | None = None,
    load: str | Path | None = None,
    debug: bool = False,
) -> dict[str, Any]:
    """Do what `wm run` does, and return what `results.json` holds, with the folder as `run`.

    `config` is a preset's name, a file or a mapping, and `overrides` maps dotted keys to values.
    `stage` (`collect`, `vae`, `rnn`, `controller` or `loop`) does what its command does.
    Call this under `if __name__ == "__main__":`, because workers import the calling script.
    """
    if stage not in (None, *_STAGES):
        raise BadInput(f"stage should be one of {', '.join(_STAGES)}; got {stage!r}")
    layer = layer_of_values(dict(overrides or {}), "overrides")
    return perform(make_request(config, layer, output, stage, from_run, load, debug))


def learn(
    env: Any = None,
    steps: int | None = None,
    *,
    output: str | Path | None = None,
    seed: int = 0,
    overrides: Mapping[str, Any] | None = None,
    debug: bool = False,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    pixels: bool = False,
    data: Any = None,
    external: Sequence[str] | None = None,
    limit: Sequence[str] | None = None,
    max_change: Mapping[str, float] | None = None,
    baseline: Any = None,
    dithered: bool = False,
    **columns: Any,
) -> dict[str, Any]:
    """Do what `wm learn` does, in at most `steps` calls of `step`. Returns what `train` does.

    `env` is a Gymnasium id, a factory, a class or an instance. `callback` is told each round's
    figures, and stops the run by returning False. `data` is a path, a data frame, a dict of arrays,
    a Minari dataset or a list of such. `columns` are keys of the config's section `data`, of which
    `reward` may be a function. The five before them describe a plant, as the options do; `baseline`
    may be the controller itself. In a script, call this under `if __name__ == "__main__":`.
    """
    with uncollected():
        from wm.run.learn.request import learning_request
        from wm.tools.objects import data_layer, named, plant_layer

    if not (callback is None or callable(callback)):
        raise BadInput(
            f"callback should be a function of each round's figures; got {callback!r:.80}"
        )
    plant = {"external": external, "limits": columns.pop("limits", limit), "max_change": max_change}
    planted, controller = plant_layer(plant | {"baseline": baseline, "dithered": dithered})
    described, objects = data_layer(data, columns)
    own = layer_of_values({"seed": seed}, "seed")
    own |= layer_of_values({**(overrides or {})}, "overrides") | described | planted
    with private_global_random(), named(env, validate(own).env) as (env_id, here):
        own |= layer_of_values({"env.single_instance": True} if here else {}, "env")
        count = Node(steps, "steps")
        request = learning_request(env_id, count, output, own, None, debug or here, objects, pixels)
        return perform(replace(request, callback=callback, reward=objects[1], baseline=controller))


def perform(request: Request) -> dict[str, Any]:
    with private_global_random():
        from wm.run.pipeline import performed

        with performed(request) as run:
            results = gather(run)
            try:
                if request.config.logging.report:
                    results["diagnosis"] = kept_diagnosis(run, results, _report)
            finally:
                if "real" in results:
                    files.write_json(run / RESULTS, results)
    return results | {"run": str(run.path)}


def _report(run: Run) -> list[dict[str, str]]:
    from wm.tools.report.page import write_report

    return list(map(vars, write_report(run)))


def diagnose(run: str | Path) -> list[dict[str, str]]:
    """Rebuild a run's `report.html`, and return the faults that it names, if any."""
    from wm.run.workers import importing_from

    folder = Run.open(run)
    with private_global_random(), importing_from([Path.cwd(), *module_folders(folder)]):
        return _report(folder)


def evaluate(
    run: str | Path,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    video: str | Path | None = None,
    debug: bool = False,
    env: Any = None,
    baseline: Any = None,
) -> dict[str, Any]:
    """Play a finished run's controller on held-out real episodes, beside random play or a baseline.

    `env`, in any form that `learn` takes, replaces the run's own environment. `baseline`, likewise,
    replaces its baseline.
    """
    folder, clip = Run.open(run), Path(video).expanduser().absolute() if video else None
    with private_global_random():
        from wm.tools.objects import named
        from wm.tools.retest import retest

        settings = folder.config().env
        with named(settings.id if env is None else env, settings) as (env_id, here):
            return retest(folder, str(env_id), episodes, seed, clip, debug or here, baseline)


@uncollected()
def load(source: str | Path) -> "Agent":
    """The agent of a run folder or an exported file, with `reset`, `act` and `predict`."""
    from wm.run.snapshots import read_snapshot
    from wm.tools.agent import Agent

    return Agent(read_snapshot(source))


@uncollected()
def export(run: str | Path, file: str | Path) -> None:
    """Write the agent as one file: `.onnx`, `.c`, or `.safetensors`, which `load` reads."""
    from wm.run.snapshots import read_snapshot, write_snapshot
    from wm.tools.export.readings import snapshot_with_readings

    path = Path(file).expanduser()
    snapshot = snapshot_with_readings(run)
    if path.is_dir():
        raise BadInput(f"{path} is a folder; name the file to write")
    suffix = path.suffix.lower()
    if suffix in (".onnx", ".c"):
        from wm.tools.export.c_file import write_c
        from wm.tools.export.onnx_file import write_onnx

        with private_global_random():
            return (write_c if suffix == ".c" else write_onnx)(path, snapshot)
    if suffix not in ("", ".safetensors"):
        raise BadInput(f"{path}: no {suffix} file can be written; use .safetensors, .onnx or .c")
    if path.exists():
        try:
            read_snapshot(path)
        except WmError:
            raise BadInput(f"{path} exists and is not an exported agent") from None
    write_snapshot(path, snapshot)
