"""What an EpisodeObserver notes as a `finding` with a `name`: the first of each name is saved."""

import re
from collections.abc import Iterable
from typing import Any

from wm.gui.observer import save_finding
from wm.run.folder import FINDINGS
from wm.run.job import Job
from wm.run.provenance import module_folders


def keep_first(findings: dict[str, Any], notes: Iterable[dict[str, Any]], order: str = "") -> Any:
    """Add to `findings` the earliest example of each by `order`, whichever arrived first."""
    for finding in filter(None, (each.get("finding") for each in notes)):
        name = re.sub(r"[^\w-]", "_", str(finding["name"]), flags=re.ASCII)[:100]
        if name not in findings or order < findings[name]["order"]:
            findings[name] = {"order": order, "finding": finding}
    return findings


def save_findings(job: Job, findings: dict[str, Any]) -> None:
    for name, kept in findings.items():
        if not (path := job.run / FINDINGS / f"{name}.json").exists():
            save_finding(path, kept["finding"], job.pool, job.env, module_folders(job.run))
