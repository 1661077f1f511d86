"""The rows of a CSV file or of a workbook's sheet, as text, and which have a wrong shape."""

import codecs
import csv
import gzip
import re
import statistics
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

from wm.errors import BadInput, missing_extra
from wm.logs.names import plain

Row = list[str]

_TITLE_ROWS = 50
_BLOCK = 256
"""Rows. Larger blocks outlive a collection of garbage, which doubles the time."""
_DELIMITERS = ",;\t|"
_NUMERIC = re.compile(r"\s*[-+\u2212]?[.,]?\d[\d.,eE+-]*\s*")
_STRAY_QUOTE = 'a quote (") opens a cell and is not closed, so the cell swallows the next rows'


@dataclass
class Records:
    """A header and the rows below it. Rows are numbered as a spreadsheet shows them."""

    source: str
    header: Row
    first: int
    """The number of the row below the header."""
    blocks: Iterable[list[Row]]
    """No cell holds a line break."""
    delimiter: str = ""
    misshapen: dict[int, str] = field(default_factory=dict)
    """What is wrong with the rows whose cells may have shifted."""

    def filled(self) -> Iterator[tuple[int, list[int], list[Row]]]:
        """For each block: how many rows were read so far, and its numbers and rows that are not
        empty. Each has a cell for every name, and those of a misshapen row are empty."""
        start, shape = self.first, None
        for block in self.blocks:
            numbers = [
                number
                for number, row in enumerate(block, start)
                if row and (row[0].strip() or "".join(row).strip())
            ]
            rows = block if len(numbers) == len(block) else [block[n - start] for n in numbers]
            if rows:
                shape = shape or _Shape(self.header, rows)
                if set(map(len, rows)) != {shape.width} or shape.usual > shape.width:
                    rows = [self._fitted(*pair, shape) for pair in zip(numbers, rows, strict=True)]
            start += len(block)
            yield start - self.first, numbers, rows

    def _fitted(self, number: int, row: Row, shape: "_Shape") -> Row:
        if "".join(row[shape.width :]).strip():
            raise BadInput(f"{self.source}, row {number}: has more cells than the header has names")
        if shape.may_have_shifted(row):
            self.misshapen[number] = f"has {len(row)} cells, where most rows have {shape.usual}"
            row = []
        return row + [""] * (shape.width - len(row))


class _Shape:
    """What a table's rows look like, from the first of them."""

    def __init__(self, header: Row, rows: list[Row]) -> None:
        self.width = max(n for n, name in enumerate(header) if name) + 1
        self.usual = max(statistics.multimode(map(len, rows)))
        self._longest = max(self.usual, len(header))
        self._numeric = []
        for column in range(max(self.width, self.usual)):
            cells = [row[column] for row in rows if len(row) > column]
            self._numeric.append(sum(map(_is_number, cells)) > len(cells) / 2)

    def may_have_shifted(self, row: Row) -> bool:
        """Some programs drop a row's last cells when they are empty, or add empty ones. That is
        harmless where a shift would have shown: at a border between numbers and text."""
        if len(row) > self._longest:
            return _is_number(row[self.width - 1]) and not self._numeric[self.width - 1]
        if len(row) < self.usual:
            return not _is_number(row[-1]) or self._numeric[len(row)]
        return False


def _is_number(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell))


def _header(rows: list[Row], names: list[str]) -> tuple[int, int]:
    """How many of the names the best of these rows holds, and its place."""
    wanted = set(map(plain, names))
    found = [len(wanted & set(map(plain, row))) for row in rows]
    if not any(found):
        return 0, max(range(len(rows)), key=lambda n: len(rows[n]), default=0)
    return max(found), found.index(max(found))


def _delimiter(lines: list[str], names: list[str]) -> tuple[str, int]:
    """The one with which the names are found, and the header's place."""
    tried = []
    for delimiter in _DELIMITERS:
        rows: list[Row] = []
        with suppress(csv.Error):
            rows.extend(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        found, place = _header(rows, names)
        tried.append((found, len(rows[place]) if rows else 0, delimiter, place))
    return max(tried, key=lambda each: each[:2])[2:]


def _swallows_rows(cell: str, delimiter: str, width: int) -> bool:
    """A note may have several lines too, but they are no rows of numbers."""
    pieces = cell.replace("\n", delimiter).split(delimiter)
    return "\n" in cell and len(pieces) > width and sum(map(_is_number, pieces)) > 1


def _csv_blocks(reader: Any, source: str, number: int, width: int) -> Iterator[list[Row]]:
    while True:
        block: list[Row] = []
        line = reader.line_num
        try:
            block.extend(islice(reader, _BLOCK))
        except csv.Error:  # A cell is too long.
            raise BadInput(f"{source}, row {number + len(block)}: {_STRAY_QUOTE}") from None
        if not block:
            return
        # A quote that is open at the file's end takes in the last line's break.
        spread = reader.line_num - line > len(block)
        for place in range(len(block)) if spread else [len(block) - 1]:
            if any(_swallows_rows(cell, reader.dialect.delimiter, width) for cell in block[place]):
                raise BadInput(f"{source}, row {number + place}: {_STRAY_QUOTE}")
            block[place] = [cell.replace("\n", " ") for cell in block[place]]
        number += len(block)
        yield block


@contextmanager
def csv_records(path: Path, names: list[str], encoding: str) -> Iterator[Records]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    try:
        with opener(path, "rt", encoding=codec) as file:
            lines = list(islice(file, _TITLE_ROWS))
            delimiter, place = _delimiter(lines, names)
            reader = csv.reader(chain(lines, file), delimiter=delimiter, skipinitialspace=True)
            header = next(islice(reader, place, None), [])
            blocks = _csv_blocks(reader, str(path), place + 2, len(header))
            yield Records(str(path), header, place + 2, blocks, delimiter)
    except UnicodeError:
        advice = "Name its encoding, as in --set data.encoding=cp1252 (Western Windows) or utf-16"
        raise BadInput(f"{path} is not {encoding.upper()} text. {advice}") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise BadInput(f"{path} cannot be read: {error}") from None


def _text(cell: Any) -> str:
    return " ".join(str(cell.total_seconds() if isinstance(cell, timedelta) else cell).splitlines())


def _blocks(rows: Iterator[Row]) -> Iterator[list[Row]]:
    while block := list(islice(rows, _BLOCK)):
        yield block


def sheet_records(path: Path, names: list[str]) -> Iterator[tuple[Records, bool]]:
    """Each sheet of a workbook that is not empty, and whether it has most of the names."""
    try:
        import python_calamine as calamine
    except ImportError:
        raise missing_extra("logs", "Reading a workbook") from None
    try:
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            for about in workbook.sheets_metadata:
                if about.typ != calamine.SheetTypeEnum.WorkSheet:
                    continue
                sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=False)
                if not sheet.height:
                    continue
                rows = ([*map(_text, row)] for row in sheet.iter_rows())
                head = list(islice(rows, _TITLE_ROWS))
                found, place = _header(head, names)
                blocks = _blocks(chain(head[place + 1 :], rows))
                records = Records(f"{path}, sheet '{about.name}'", head[place], place + 2, blocks)
                yield records, found > len(set(names)) / 2
    except (calamine.CalamineError, OSError) as error:
        raise BadInput(f"{path} cannot be read as a workbook: {error}") from None
