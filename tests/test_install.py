"""The package as users install it: built without the checkout's help, and run from elsewhere."""

import shutil
import subprocess
import sys

from support import ROOT, results


def test_a_wheel_runs_the_smoke_preset_outside_the_checkout(tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "tests"))
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target"]
    subprocess.run([sys.executable, "-m", "pip", *install, site, source], check=True)
    shutil.rmtree(source)
    built, written = ({x.relative_to(at) for x in at.glob("wm/**/*.html")} for at in (site, ROOT))
    assert built == written != set()
    work.mkdir()
    script = (
        "import sys, wm, wm_sample_app\n"
        f"assert all(m.__file__.startswith({str(site)!r}) for m in (wm, wm_sample_app))\n"
        "from wm.cli import main\n"
        "main()"
    )
    command = [sys.executable, "-c", script, "run", "-c", "smoke", "--debug"]
    subprocess.run(
        command, cwd=work, env={"PYTHONPATH": str(site), "HOME": str(tmp_path)}, check=True
    )
    assert results(work / "runs/smoke")["generations"] == 4
    assert (work / "runs/smoke/report.html").exists()
