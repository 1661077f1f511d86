"""Progress where standard error is no terminal."""

from tqdm import tqdm

from wm import progress


def test_a_log_file_gets_a_line_now_and_then(capsys, monkeypatch):
    clock = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    with progress.progress_bar(total=100, desc="loop") as bar:
        for _ in range(100):
            clock[0] += 1
            bar.update()
            bar.refresh()
        tqdm.write("a message", progress.sys.stderr)
    *lines, message, last, end = capsys.readouterr().err.split("\n")
    assert [line.split()[:3] for line in [*lines, last]] == [
        ["loop:", f"{n}%", f"{n}/100"] for n in (30, 60, 90, 100)
    ]
    assert (message, end) == ("a message", "")


def test_a_stage_without_work_gets_no_line(capsys):
    progress.progress_bar(total=0, desc="collect").close()
    assert capsys.readouterr().err == ""
