"""Crashes that an environment reports in `info["finding"]`: each is shrunk and saved once."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wm.errors import WmError
from wm.rollout.tasks import shrink_finding
from wm.run import files
from wm.run.folder import FINDINGS
from wm.run.provenance import module_folders
from wm.stages.job import Job

log = logging.getLogger(__name__)


def keep_first(findings: dict[str, Any], finding: Any, order: str = "") -> None:
    """Keep the earliest example of each crash by `order`, whichever arrived first."""
    if isinstance(finding, dict) and {"name", "clicks"} <= set(finding):
        name = re.sub(r"[^\w-]", "_", str(finding["name"]), flags=re.ASCII)[:100]
        if name not in findings or order < findings[name]["order"]:
            findings[name] = {"order": order, "finding": finding}


def findings_of(scores: Iterable[dict[str, Any]]) -> dict[str, Any]:
    findings: dict[str, Any] = {}
    for score in scores:
        keep_first(findings, score["finding"])
    return findings


def save_findings(job: Job, findings: dict[str, Any]) -> None:
    paths = {name: job.run / FINDINGS / f"{name}.json" for name in findings}
    for name in (name for name, path in paths.items() if not path.exists()):
        try:
            task = job.pool.submit(shrink_finding, job.env, findings[name]["finding"])
            finding, steps = job.pool.result(task)
        except WmError as error:
            finding, steps = dict(findings[name]["finding"]), None
            log.warning("%s is saved unshrunk: %s", name, error)
        if "directory" in finding:  # A worker's own is a temporary mirror of this one.
            finding["directory"] = str(Path.cwd())
            finding["module_folders"] = list(map(str, module_folders(job.run)))
        files.write_json(paths[name], finding | {"steps_to_shrink": steps})
        log.info("Found a crash that takes %d click(s): %s", len(finding["clicks"]), paths[name])
