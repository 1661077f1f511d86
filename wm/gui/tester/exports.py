"""What a CI system reads: Cobertura, JUnit XML, and the findings as tests."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from wm import files
from wm.gui.crashes import Crash
from wm.gui.findings import Finding
from wm.gui.html_coverage import write_cobertura
from wm.gui.steps import in_words, printable
from wm.gui.tester import folder
from wm.gui.tester.session import Session

REPEATED = (
    "This result is repeated from an earlier run, and no step was taken: "
    "nothing in the application's folder has changed since."
)

# It holds nothing of the application's, so no text of that can become code.
_TESTS = '''"""Written by `wm test-gui`. A test fails while its crash remains."""

import subprocess
import sys
from pathlib import Path

import pytest

FINDINGS = sorted((Path(__file__).resolve().parent / "findings").glob("*.json"))
OPTIONS = {options!a}


@pytest.mark.parametrize("finding", FINDINGS, ids=[path.stem for path in FINDINGS])
def test_the_crash_is_fixed(finding):
    command = [sys.executable, "-P", "-m", "wm", "replay", *OPTIONS, str(finding)]
    replay = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert replay.returncode == 0, replay.stdout + replay.stderr
'''


def write(path: Path, session: Session, found: list[Finding], results: dict[str, Any]) -> None:
    (path / folder.FINDINGS).mkdir(exist_ok=True)
    tests = _TESTS.format(options=results["options"])
    files.write_bytes(path / folder.TESTS, tests.encode())
    files.write_bytes(path / folder.JUNIT, junit(found, results))
    write_cobertura(sorted(session.app.files), session.covered_lines(), path / folder.COBERTURA)


def summary(finding: Finding) -> str:
    return printable(Crash(finding["name"], finding["kind"], finding["traceback"]).summary)


def junit(found: list[Finding], results: dict[str, Any]) -> bytes:
    """One passing case for the exploration, and a failing one for each finding."""
    app, coverage = printable(results["app"]), results["coverage"]
    counts = {"tests": str(1 + len(found)), "failures": str(len(found)), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="wm test-gui")
    case = ElementTree.SubElement(suite, "testcase", classname=app, name="exploration")
    case.set("time", str(results["seconds"]))
    reached = "{covered} of {statements} statements".format_map(coverage)
    said = f"{reached} in {results['steps']} steps"
    if results.get("repeated"):
        said += f". {REPEATED}"
    ElementTree.SubElement(case, "system-out").text = said
    for finding in found:
        case = ElementTree.SubElement(suite, "testcase", classname=app, name=finding["name"])
        failure = ElementTree.SubElement(case, "failure", message=summary(finding))
        failure.set("type", finding["kind"])
        steps = (f"{number}. {in_words(step)}" for number, step in enumerate(finding["steps"], 1))
        failure.text = printable("\n".join([*steps, "", finding["traceback"]]))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)
