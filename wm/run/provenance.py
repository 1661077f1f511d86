"""Record each command that worked on a run, with the software that it ran on."""

import importlib.metadata
import logging
import platform
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from wm import files
from wm.errors import DamagedFile
from wm.run.folder import Run

log = logging.getLogger(__name__)

FILE = "provenance.json"


def _git(folder: Path) -> dict[str, str | bool] | None:
    def ask(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        return subprocess.run(command, capture_output=True, check=True, timeout=10).stdout.decode()

    try:
        commit = ask("rev-parse", "HEAD").strip()
        return {"commit": commit, "dirty": bool(ask("status", "--porcelain", "-uno"))}
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def module_folders(run: Run) -> list[Path]:
    """Where the last command looked for a user's modules."""
    try:
        return [Path(folder) for folder in files.read_json(run / FILE)[-1]["module_folders"]]
    except (DamagedFile, LookupError, TypeError):
        return []


def record_command(run: Run, rounding: dict[str, str] | None, folders: list[Path]) -> None:
    """`rounding` says how this machine computes, if the command has training to do."""
    try:
        earlier = list(files.read_json(run / FILE)) if (run / FILE).exists() else []
    except DamagedFile as error:
        log.warning("%s; starting a new one", error)
        (run / FILE).replace((run / FILE).with_suffix(".damaged"))
        earlier = []
    known = [x["rounding"] for x in earlier if isinstance(x, dict) and x.get("rounding")]
    then, now = known[-1] if known else {}, rounding or {}
    if changed := [name for name in now if then.get(name, now[name]) != now[name]]:
        text = "Sums round differently now, so the result may not be that of an unbroken run: %s"
        log.warning(text, "; ".join(f"{x} was {then[x]} and is {now[x]}" for x in changed))
    checkout = Path(__file__).parents[2]
    installed = (each.metadata for each in importlib.metadata.distributions())  # Slow to read.
    packages = {str(facts["Name"]): facts["Version"] for facts in installed}
    entry = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": sys.argv,
        "module_folders": [str(folder) for folder in folders],
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "rounding": rounding,
        "git": _git(Path.cwd()),
        "wm_git": _git(checkout) if (checkout / ".git").exists() else None,
        "packages": dict(sorted(packages.items())),
    }
    files.write_json(run / FILE, [*earlier, entry])
