import json
import re

from support import ROOT, command, results

import wm


def test_the_tutorial_leads_from_a_window_to_a_report_and_a_replayed_crash(tmp_path):
    tutorial, home = (ROOT / "docs/gui.md").read_text(), tmp_path / "app"
    home.mkdir()
    for name, language in {"counter.py": "python", "counter.yaml": "yaml"}.items():
        (home / name).write_text(re.search(rf"```{language}\n(.*?)```", tutorial, re.DOTALL)[1])
    command("run", "-c", "counter.yaml", cwd=home)
    run = home / "runs/counter"
    assert all(results(run)[player]["mean"] > 0 for player in ("real", "random", "suggested"))
    page = (run / "report.html").read_text()
    for text in ("against clicks", "against wall time", "coverage/index.html", "ZeroDivisionError"):
        assert text in page
    assert "100%" in (run / "evaluation/coverage/index.html").read_text()

    (finding,) = run.glob("findings/exception-share-*.json")
    assert list(run.glob("findings/*")) == [finding]
    assert len(json.loads(finding.read_text())["clicks"]) == 3
    assert "ZeroDivisionError" in command("replay", finding, cwd=tmp_path, status=1)[0]
    source = home / "counter.py"
    source.write_text(source.read_text().replace("/ self.guests", "/ (self.guests or 1)"))
    assert command("replay", finding, cwd=home)[0] == "No crash.\n"
    pages = (run / "evaluation/coverage/index.html").read_text()
    source.write_text("\n" + source.read_text())
    wm.diagnose(run)
    assert (run / "evaluation/coverage/index.html").read_text() == pages
