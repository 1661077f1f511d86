"""Named columns of a CSV file, a Parquet file or a data frame, as numbers, by DuckDB.

Queries name columns by their position, so no text of the user's is ever part of one.
"""

import glob
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wm.errors import BadInput, missing_extra
from wm.logs.log import check_size, most_rows
from wm.logs.names import places_of, plain
from wm.logs.spelling import values_of

PARQUET = (".parquet", ".pq")

_TITLE_ROWS = 50
_OFFLINE: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_CSV = "all_varchar=true, header=false, null_padding=true, strict_mode=false, sample_size=-1"
_CSV += """, parallel=false, quote='"', escape='"', comment='', hive_partitioning=false"""


@dataclass
class Cells:
    values: np.ndarray
    """`[rows, columns]`, without empty rows. A missing or unreadable cell is NaN."""
    describe: Callable[[int, int], str]
    """A cell's place and what it holds, for a message."""


def _csv(db: Any, given: list[str], names: list[str]) -> tuple[str, list[Any], int]:
    """The query's source, the first rows, and which of them is the header.

    DuckDB takes decimal commas for delimiters where they are the more. The names then go missing.
    """
    wanted, tried = set(map(plain, names)), []
    for delimiter in ("", ", delim=';'", r", delim='\t'"):
        origin = f"read_csv($1, encoding=$2, {_CSV}{delimiter})"
        rows = db.execute(f"select * from {origin} limit {_TITLE_ROWS}", given).fetchall()
        found = [len(wanted & set(map(plain, row))) for row in rows] or [0]
        tried.append((max(found), origin, rows, found.index(max(found))))
        if max(found) > 1:
            break
    return max(tried, key=lambda each: each[0])[1:]


def _parquet_names(db: Any, given: list[str]) -> list[str]:
    """Those of a query would not do: DuckDB renames a `t` that follows a `T`."""
    names, inner = [], 0
    query = "select name, coalesce(num_children, 0) from parquet_schema($1) offset 1"
    for name, children in db.execute(query, given).fetchall():
        names += [] if inner else [name]
        inner = max(inner - 1, 0) + children
    return names


def _with_index(frame: Any) -> Any:
    levels = getattr(getattr(frame, "index", None), "names", ())
    named = [name for name in levels if name is not None and name not in frame.columns]
    return frame.reset_index(named) if named else frame


def _line(path: Path, encoding: str, record: int) -> int:
    """DuckDB passes over blank lines, which a spreadsheet counts."""
    with path.open(encoding=encoding, errors="replace") as file:
        filled = (number for number, line in enumerate(file, 1) if line != "\n")
        return next(itertools.islice(filled, record, None), record + 1)


def read_cells(table: Any, columns: list[tuple[str, str]], encoding: str) -> Cells:
    """`table` is a path or a data frame. Each column is a name and a kind of `values_of`."""
    try:
        import duckdb
    except ImportError:
        raise missing_extra("logs", "Reading a table") from None
    source = str(table) if isinstance(table, Path) else "the data frame"
    try:
        return _read(
            duckdb.connect(config=_OFFLINE | {"threads": 1}), table, source, columns, encoding
        )
    except duckdb.Error as error:
        cause = str(error).partition("Possible")[0].partition("LINE 1:")[0].strip()
        if "unicode" in cause or "utf-8" in cause:
            cause = "it is not UTF-8. Save it as such, or set data.encoding to latin-1 or utf-16"
        elif "not latin-1" in cause:
            cause = "it holds characters that latin-1 lacks. Save it as UTF-8"
        raise BadInput(f"{source} cannot be read: {' '.join(cause.split()):.300}") from None


def _read(db: Any, table: Any, source: str, columns: list[tuple[str, str]], encoding: str) -> Cells:
    text = isinstance(table, Path) and table.suffix.lower() not in PARQUET
    wanted, given, header = [name for name, _ in columns], [glob.escape(source)], -1
    if text:
        origin, rows, header = _csv(db, given := [*given, encoding], wanted)
        if not rows:
            return Cells(np.empty((0, len(columns))), lambda *_: source)
        names = rows[header]
    elif isinstance(table, Path):
        origin, names = "read_parquet($1, hive_partitioning=false)", _parquet_names(db, given)
    else:
        db.register("frame", table := _with_index(table))
        origin, given, names = "frame", [], list(getattr(table, "column_names", table.columns))
    places = places_of(wanted, names, source)
    width = max(n for n, name in enumerate(names) if name or not text) + 1
    cell = [f"nullif(trim(#{n + 1}::varchar), '')" for n in range(len(names))]
    if not text:  # The shortest text of a float32 is not its value as a float64.
        kinds = db.execute(f"select * from {origin} limit 0", given).description
        floats = [n for n, each in enumerate(kinds) if str(each[1]) == "FLOAT"]
        cell = [x.replace("::", "::double::") if n in floats else x for n, x in enumerate(cell)]
    own = ", ".join(f"{cell[place]} as c{n}" for n, place in enumerate(places))
    filled, beyond = (
        f"coalesce({', '.join([*x, 'null'])}) is not null" for x in (cell, cell[width:])
    )
    query = f"select {own}, {filled} as filled, {beyond} as beyond from {origin}"
    most = most_rows(len(columns)) + header + 2  # One too many, so that no file is cut short.
    (count,) = db.execute(f"create table cells as {query} limit {most}", given).fetchone()
    check_size(source, count - header - 1, len(columns))
    db.execute(f"delete from cells where not filled or rowid <= {header}")

    def place(record: int) -> str:
        return f"{source}, row {_line(table, encoding, record) if text else record + 1}"

    if shifted := db.execute("select rowid from cells where beyond limit 1").fetchone():
        raise BadInput(f"{place(shifted[0])}: has more cells than the header has names")
    records = db.execute("select rowid from cells").fetchnumpy()["rowid"]

    def describe(row: int, column: int) -> str:
        record = int(records[row])
        (held,) = db.execute(f"select c{column} from cells where rowid = {record}").fetchone()
        what = "is empty" if held is None else f"holds {held!r:.40}"
        return f"{place(record)}, column '{columns[column][0]}' {what}"

    return Cells(values_of(db, columns, place), describe)
