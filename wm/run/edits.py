"""Refuse to build on episodes that the user's code, as it is now, did not make."""

import logging
import shlex
from pathlib import Path

from wm import files
from wm.envs.definitions import is_own
from wm.envs.fingerprint import Fingerprint, fingerprint, imported_fingerprint
from wm.envs.objects import given_as
from wm.errors import BadInput, DamagedFile
from wm.pool import Pool
from wm.run.folder import Run
from wm.run.imports import stores_in
from wm.run.request import Request
from wm.run.snapshots import controller_digest, read_snapshot

log = logging.getLogger(__name__)

FILE = "code.json"

Code = dict[str, dict[str, list[str]]]
"""For each environment, reward function and baseline of a run: the digests of its pieces."""


def _fingerprints(request: Request, pool: Pool) -> dict[str, Fingerprint]:
    env, reward = request.config.env, request.config.data.reward_function
    wrappers = [name for x in env.wrappers for name in ([x] if isinstance(x, str) else x)]
    module = env.id.rpartition(":")[0]
    if module not in ("", "__main__") and is_own(module):
        pieces = pool.result(pool.submit(imported_fingerprint, env.id))
    else:
        given = given_as(env.id)
        pieces = fingerprint(env.id if given is None else given)
    found = {f"environment {env.id}": fingerprint(*wrappers) | pieces}
    if reward:
        found[f"reward function {reward}"] = fingerprint(request.reward or reward)
    if (baseline := request.config.plant.baseline) and Path(baseline).exists():
        digest = controller_digest(read_snapshot(baseline).parameters)
        found[f"baseline {baseline}"] = {"the controller": {digest: baseline}}
    elif baseline:
        given = baseline if request.baseline is None else request.baseline
        found[f"baseline {baseline}"] = fingerprint(given)
    return found


def _has_episodes(run: Run) -> bool:
    try:
        folders = (run.path, *run.earlier())
        return any(store.entries for folder in folders for store in stores_in(folder))
    except DamagedFile:
        return True


def _stored(run: Run) -> Code:
    """A run without episodes is bound to no code, so that a first crash can be mended."""
    if (run / FILE).exists() and _has_episodes(run):
        try:
            record = files.read_json(run / FILE)
            return {subject: dict(pieces) for subject, pieces in record.items()}
        except (DamagedFile, AttributeError, TypeError, ValueError):
            log.warning("%s is damaged, so earlier edits to your code go unnoticed", run / FILE)
    return {}


def _refusal(request: Request, folder: Path, subject: str, edits: list[str]) -> BadInput:
    new = "-o NEW" if folder == request.output else "-o NEW, and no --from or --load"
    keep = f"add --data {shlex.quote(str(folder))} to keep the old episodes, with their old rewards"
    if subject.startswith("reward"):
        keep = keep.replace("add", "replace the logs with", 1)
    listed = "; ".join(edits[:3]) + (f"; and {len(edits) - 3} more" if edits[3:] else "")
    return BadInput(
        f"your {subject} has changed since {folder} got its episodes: {listed}. Nothing was "
        f"deleted, and the run goes on if you undo the edit. For the new code, choose a new folder "
        f"({new}): that alone starts without the old episodes; {keep}"
    )


def unedited_code(request: Request, pool: Pool) -> Code:
    """What the run is to record. Raises where it, or a run that lends to it, had other code.

    A piece that only one side has is no edit: whatever began or ceased to use it has changed too.
    """
    now = _fingerprints(request, pool)
    code = {x: {name: sorted(digests) for name, digests in now[x].items()} for x in now if now[x]}
    for folder in (request.output, *request.donors):
        for subject, then in _stored(Run(folder)).items():
            edits = [
                f"{name} in {next((digests[x] for x in digests if x not in then[name]), 'it')}"
                for name, digests in now.get(subject, {}).items()
                if name in then and then[name] != sorted(digests)
            ]
            if edits:
                raise _refusal(request, folder, subject, edits)
            code[subject] = then | code.get(subject, {})
    return code


def record_code(run: Run, code: Code) -> None:
    if code:
        files.write_json(run / FILE, code)
