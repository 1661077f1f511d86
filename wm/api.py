"""The functions that `import wm` offers. Heavy modules are imported on first use."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wm.config.layers import layer_of_values
from wm.config.loading import ConfigSource
from wm.errors import BadInput, WmError
from wm.run import files
from wm.run.folder import RESULTS, Run
from wm.run.provenance import module_folders
from wm.seeds import private_global_random
from wm.stages.request import Request, make_request
from wm.stages.results import gather

if TYPE_CHECKING:
    from wm.agent.agent import Agent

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


def perform(request: Request) -> dict[str, Any]:
    with private_global_random():
        from wm.stages.pipeline import performed

        with performed(request) as run:
            results = gather(run)
            try:
                if request.config.logging.report:
                    results["diagnosis"] = _report(run)
            finally:
                if "real" in results:
                    files.write_json(run / RESULTS, results)
    return results | {"run": str(run.path)}


def _report(run: Run) -> list[dict[str, str]]:
    from wm.report.page import write_report

    return [vars(problem) for problem in write_report(run)]


def diagnose(run: str | Path) -> list[dict[str, str]]:
    """Rebuild a run's `report.html`, and return the faults that it names, if any."""
    from wm.stages.workplace import importing_from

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
) -> dict[str, Any]:
    """Play a finished run's controller and a random policy on held-out real episodes."""
    folder, clip = Run.open(run), Path(video).expanduser().absolute() if video else None
    with private_global_random():
        from wm.stages.retest import retest

        return retest(folder, episodes, seed, clip, debug)


def load(source: str | Path) -> "Agent":
    """The agent of a run folder or an exported file, with `reset()` and `act(observation)`."""
    from wm.agent.agent import Agent
    from wm.agent.policy import ControllerPolicy
    from wm.agent.snapshot import Snapshot

    snapshot = Snapshot.read(source)
    return Agent(snapshot.interface, ControllerPolicy(snapshot))


def export(run: str | Path, file: str | Path) -> None:
    """Write the agent as one safetensors file, which `load` reads without the run."""
    from wm.agent.snapshot import Snapshot

    path = Path(file).expanduser()
    snapshot = Snapshot.read(run)
    if path.is_dir():
        raise BadInput(f"{path} is a folder; name the file to write")
    if path.exists():
        try:
            Snapshot.read(path)
        except WmError:
            raise BadInput(f"{path} exists and is not an exported agent") from None
    snapshot.write(path)
