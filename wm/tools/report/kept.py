"""A command that has changed nothing leaves the report as it is."""

import importlib.metadata
from collections.abc import Callable
from contextlib import suppress

from wm import files
from wm.errors import CannotWrite, DamagedFile
from wm.run.folder import CACHE, CONFIG, REPORT, Run
from wm.run.lineage import LOOP_STAGES
from wm.run.results import Results
from wm.run.stage import RECORD

Diagnosis = list[dict[str, str]]


def kept_diagnosis(run: Run, results: Results, report: Callable[[Run], Diagnosis]) -> Diagnosis:
    """What `report` gives. It is called unless the page, the config and the stages are as then."""

    def state() -> str:
        paths = [run / REPORT, run / CONFIG, *(run.stage(name) / RECORD for name in LOOP_STAGES)]
        facts = [importlib.metadata.version("wm"), run.path.name, files.finite(results)]
        return files.digest([*facts, *map(files.file_digest, paths)])

    note = run / CACHE / "diagnosis.json"
    with suppress(DamagedFile, LookupError, TypeError):
        return list(files.read_json(note)[state()])
    diagnosis = report(run)
    with suppress(CannotWrite):
        files.write_json(note, {state(): diagnosis})
    return diagnosis
