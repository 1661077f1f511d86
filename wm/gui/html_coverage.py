"""coverage.py's reports, from lines that episodes covered."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wm import files
from wm.errors import BadInput
from wm.gui.settings import Cover, cover_entries, require
from wm.gui.sources import source_files

Lines = dict[str, list[int]]


def write_html(cover: Cover, lines: Lines, folder: Path) -> None:
    """Write `folder/index.html` and a page for each file under `cover`, reached or not."""
    with _measured(cover, lines) as (coverage, sources):
        coverage.html_report(sources, directory=str(folder), title="Reached by clicks")


def write_cobertura(cover: Cover, lines: Lines, path: Path) -> None:
    with _measured(cover, lines) as (coverage, sources), files.writing(path):
        coverage.xml_report(sources, outfile=str(files.temporary_name(path)))
        files.temporary_name(path).replace(path)


@contextmanager
def _measured(cover: Cover, lines: Lines) -> Iterator[tuple[Any, list[str]]]:
    require("coverage")
    from coverage import Coverage, CoverageException

    sources = source_files(cover_entries(cover))
    coverage = Coverage(data_file=None, config_file=False)
    data = coverage.get_data()
    try:
        data.add_lines({file: lines.get(file, []) for file in sources})
        yield coverage, sources
    except CoverageException as error:
        raise BadInput(f"The coverage report cannot be written: {error}") from None
    finally:
        data.erase()
