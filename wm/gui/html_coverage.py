"""coverage.py's HTML report, from lines that episodes covered."""

from pathlib import Path

from wm.errors import BadInput
from wm.gui.settings import Cover, cover_entries, require
from wm.gui.sources import source_files


def write_html(cover: Cover, lines: dict[str, list[int]], folder: Path) -> None:
    """Write `folder/index.html` and a page for each file under `cover`, reached or not."""
    require("coverage")
    from coverage import Coverage, CoverageException

    files = source_files(cover_entries(cover))
    coverage = Coverage(data_file=None, config_file=False)
    data = coverage.get_data()
    try:
        data.add_lines({file: lines.get(file, []) for file in files})
        coverage.html_report(files, directory=str(folder), title="Reached by clicks")
    except CoverageException as error:
        raise BadInput(f"The coverage report cannot be written: {error}") from None
    finally:
        data.erase()
