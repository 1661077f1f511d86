"""Named columns of a table, as text in DuckDB, which turns whole columns into numbers quickly.

Queries name columns by their position, so no text of the user's is ever part of one.
"""

import glob
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from wm.errors import BadInput, missing_extra
from wm.logs.log import check_size
from wm.logs.names import places_of
from wm.logs.records import Records

_OFFLINE: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_LAZY = {"threads": 1, "disabled_optimizers": "common_subexpressions"}
"""That optimiser would work out the slow spellings of a number for every cell, needed or not."""
_SEPARATOR = "\x1f"
_PLAIN_TEXT = "auto_detect=false, header=false, quote='', escape='', hive_partitioning=false"
_AS_TEXT = {
    "FLOAT": "{}::double",  # The shortest text of a float32 is not its value as a float64.
    "INTERVAL": "epoch({})",
    "TIMESTAMP WITH TIME ZONE": "epoch({})",
}


@dataclass
class Cells:
    """The table `cells` has a column `c0`, `c1`, ... for each name, and no empty rows."""

    db: Any
    source: str
    names: list[str]
    rows: np.ndarray
    """The number by which the user knows each."""
    delimiter: str = ""
    misshapen: dict[int, str] = field(default_factory=dict)

    def query(self, column: int, sql: str, *values: Any) -> Any:
        """`{0}` stands for the column."""
        return self.db.execute(sql.format(f"c{column}"), values)

    def numbers(self, column: int, sql: str, *values: Any) -> np.ndarray:
        """An expression's value in each row, NaN for null."""
        query = f"select coalesce(({sql})::double, 'nan') as x from cells"
        return np.array(self.query(column, query, *values).fetchnumpy()["x"])

    def first(self, column: int, condition: str, *values: Any) -> int | None:
        query = f"select rowid from cells where {condition} limit 1"
        found = self.query(column, query, *values).fetchone()
        return found[0] if found else None

    def text(self, row: int, column: int) -> str | None:
        query = "select {0} from cells where rowid = $1"
        return self.query(column, query, int(row)).fetchone()[0]

    def place(self, row: int, column: int) -> str:
        return f"{self.source}, row {self.rows[row]}, column '{self.names[column]}'"

    def describe(self, row: int, column: int) -> str:
        """A cell's place and what it holds, for a message."""
        if fault := self.misshapen.get(self.rows[row]):
            return f"{self.source}, row {self.rows[row]} {fault}"
        held = self.text(row, column)
        return f"{self.place(row, column)} {'is empty' if held is None else f'holds {held!r:.40}'}"


def _trimmed(cell: str) -> str:
    return f"nullif(trim({cell}::varchar), '')"


def _from_records(db: Any, records: Records, names: list[str]) -> Cells:
    """DuckDB's own reader would hide rows of a wrong shape. It gets the used cells of the checked
    rows instead, through a file, which is the quickest way in."""
    if not "".join(records.header).strip():
        return Cells(db, records.source, names, np.zeros(0, int))
    used = itemgetter(*places_of(names, records.header, records.source))
    numbers = [np.zeros(0, int)]
    with TemporaryDirectory() as folder:
        path = Path(folder, "cells")
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            for count, own, rows in records.filled():
                check_size(records.source, count, len(names))
                numbers.append(np.array(own, int))
                file.write(_lines([*map(used, rows)], len(names)))
        kinds = {f"c{n}": "varchar" for n in range(len(names))}
        origin = f"read_csv($1, delim=$2, columns={kinds}, {_PLAIN_TEXT})"
        trimmed = ", ".join(f"{_trimmed(name)} as {name}" for name in kinds)
        given = [glob.escape(str(path)), _SEPARATOR]
        db.execute(f"create table cells as select {trimmed} from {origin}", given)
    found = np.concatenate(numbers)
    return Cells(db, records.source, names, found, records.delimiter, records.misshapen)


def _lines(rows: list[Any], width: int) -> str:
    text = "\n".join([*map(_SEPARATOR.join, rows), ""])
    if text.count(_SEPARATOR) > len(rows) * (width - 1):
        return _lines([[cell.replace(_SEPARATOR, "?") for cell in row] for row in rows], width)
    return text


def _parquet_names(db: Any, given: list[str]) -> list[str]:
    """Those of a query would not do: DuckDB renames a `t` that follows a `T`."""
    names, inner = [], 0
    query = "select name, coalesce(num_children, 0) from parquet_schema($1) offset 1"
    for name, children in db.execute(query, given).fetchall():
        names += [] if inner else [name]
        inner = max(inner - 1, 0) + children
    return names


def _used_columns(frame: Any, names: list[str], source: str) -> Any:
    """Of a pandas frame, in types that DuckDB knows, and a last one that is null in empty rows."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    used = {}
    for number, place in enumerate(places_of(names, frame.columns, source)):
        column = frame.iloc[:, place].reset_index(drop=True)
        if column.dtype.name.startswith("period"):
            column = column.dt.to_timestamp()
        elif column.dtype.name.startswith(("category", "interval")):
            column = column.astype("string")
        used[f"c{number}"] = column
    return type(frame)(used).assign(filled=np.where(frame.notna().any(axis=1), 1, np.nan))


def _from_columns(db: Any, table: Any, source: str, names: list[str]) -> Cells:
    origin, given = "frame", []
    if isinstance(table, Path):
        origin, given = "read_parquet($1, hive_partitioning=false)", [glob.escape(source)]
        places = places_of(names, _parquet_names(db, given), source)
    elif hasattr(table, "iloc"):
        db.register("frame", _used_columns(table, names, source))
        places = list(range(len(names)))
    else:
        db.register("frame", table)
        places = places_of(names, getattr(table, "column_names", table.columns), source)
    kinds = db.execute(f"select * from {origin} limit 0", given).description
    typed = (_AS_TEXT.get(str(x[1]), "{}").format(f"#{n + 1}") for n, x in enumerate(kinds))
    every = list(map(_trimmed, typed))
    own = ", ".join(f"{every[place]} as c{n}" for n, place in enumerate(places))
    numbered = f"{own}, row_number() over () as number, coalesce({', '.join(every)}) as filled"
    (count,) = db.execute(f"select count(*) from {origin}", given).fetchone()
    check_size(source, count, len(names))
    query = f"select * exclude (filled) from (select {numbered} from {origin}) where filled notnull"
    db.execute(f"create table cells as {query}", given)
    return Cells(db, source, names, db.execute("select number from cells").fetchnumpy()["number"])


@contextmanager
def cells_of(table: Any, source: str, names: list[str]) -> Iterator[Cells]:
    """`table` is `Records`, the path of a Parquet file, or a data frame."""
    try:
        import duckdb
    except ImportError:
        raise missing_extra("logs", "Reading a table") from None
    try:
        with closing(duckdb.connect(config=_OFFLINE | _LAZY)) as db:
            if isinstance(table, Records):
                yield _from_records(db, table, names)
            else:
                yield _from_columns(db, table, source, names)
    except duckdb.Error as error:
        cause = str(error).partition("Possible")[0].partition("LINE 1:")[0]
        raise BadInput(f"{source} cannot be read: {' '.join(cause.split()):.300}") from None
