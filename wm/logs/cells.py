"""Named columns of a CSV file, a Parquet file or a data frame, as numbers, by DuckDB.

Queries name columns by their position, so no text of the user's is ever part of one.
"""

import difflib
import glob
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wm.errors import BadInput, missing_extra
from wm.logs.log import MOST_ROWS, check_size

PARQUET = (".parquet", ".pq")

_TITLE_ROWS = 50
_OFFLINE: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_CSV = "all_varchar=true, header=false, null_padding=true, strict_mode=false, sample_size=-1"
_CSV += """, parallel=false, quote='"', escape='"', comment=''"""
# Points or commas separate thousands where the other mark follows, and spaces always do.
_GROUPED = r"'[-+]?\d\d?\d?((\.\d\d\d)+,\d+|(,\d\d\d)+\.\d+|(\pZ\d\d\d)+([.,]\d+)?)'"
_PLAIN = "replace({0}, chr(8722), '-')"
_UNGROUPED = rf"regexp_replace(regexp_replace({_PLAIN}, '[.,](\d+)$', '_\1'), '[.,\pZ]', '', 'g')"
_UNGROUPED = f"replace({_UNGROUPED}, '_', '.')"
_TEXT = f"case when regexp_full_match({_PLAIN}, {_GROUPED}) then {_UNGROUPED} else {_PLAIN} end"
_NUMBER = (
    f"coalesce(try_cast(replace({_TEXT}, ',', '.') as double), try_cast({{0}} as boolean)::int)"
)
_DAYS = "['%d.%m.%Y %H:%M:%S', '%d.%m.%Y %H:%M', '%d.%m.%Y', '%d %b %Y %H:%M:%S', '%d %b %Y']"
_TIMES = ["try_cast({0} as timestamp)", f"try_strptime({{0}}, {_DAYS})", "try_cast({0} as time)"]
_SQL = {
    "number": _NUMBER,
    "time": f"coalesce({_NUMBER}, {', '.join(f'epoch({each})' for each in _TIMES)})",
    "label": "case when {0} is not null then (hash({0}) >> 12)::double end",
}


@dataclass
class Cells:
    values: np.ndarray
    """`[rows, columns]`, without empty rows. A missing or unreadable cell is NaN."""
    describe: Callable[[int, int], str]
    """A cell's place and what it holds, for a message."""


def _plain(name: object) -> str:
    return " ".join(str(name or "").split()).casefold()


def _header(rows: list[Any], names: list[str], source: str) -> tuple[int, list[int]]:
    """The first of the rows that holds most of the names, and where it holds each."""
    wanted = set(map(_plain, names))
    number = max(range(len(rows)), key=lambda n: len(wanted & set(map(_plain, rows[n]))))
    header, places = [str(cell or "") for cell in rows[number]], []
    for name in names:
        found = [n for n, cell in enumerate(header) if cell == name]
        found = found or [n for n, cell in enumerate(header) if _plain(cell) == _plain(name)]
        if len(found) > 1:
            raise BadInput(f"{source} has {len(found)} columns named '{name}'; rename one")
        if not found:
            close = difflib.get_close_matches(name, header, 1)
            hint = f"did you mean '{close[0]}'?" if close else f"it has {', '.join(header):.300}"
            raise BadInput(f"{source} has no column '{name}'; {hint}")
        places += found
    return number, places


def _line(path: Path, encoding: str, record: int) -> int:
    """DuckDB passes over blank lines, which a spreadsheet counts."""
    with path.open(encoding=encoding, errors="replace") as file:
        filled = (number for number, line in enumerate(file, 1) if line != "\n")
        return next(itertools.islice(filled, record, None), record + 1)


def read_cells(table: Any, columns: list[tuple[str, str]], encoding: str) -> Cells:
    """`table` is a path or a data frame. Each column is a name and a kind of `_SQL`."""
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
        cause = str(error).partition("Possible")[0].strip()
        if "unicode" in cause or "utf-8" in cause:
            cause = "it is not UTF-8. Save it as such, or set data.encoding to latin-1 or utf-16"
        raise BadInput(f"{source} cannot be read: {' '.join(cause.split()):.300}") from None


def _read(db: Any, table: Any, source: str, columns: list[tuple[str, str]], encoding: str) -> Cells:
    text = isinstance(table, Path) and table.suffix.lower() not in PARQUET
    if isinstance(table, Path):
        reader = f"read_csv($1, encoding=$2, {_CSV}" if text else "read_parquet($1"
        given = [glob.escape(str(table)), encoding][: 1 + text]
        origin = f"{reader}, hive_partitioning=false)"
    else:
        db.register("frame", table)
        origin, given = "frame", []
    top = db.execute(f"select * from {origin} limit {_TITLE_ROWS}", given)
    names, rows = [each[0] for each in top.description], top.fetchall() if text else []
    header, places = _header(rows or [names], [name for name, _ in columns], source)
    width = max(n for n, cell in enumerate((rows or [names])[header]) if cell) + 1
    cell = [f"nullif(trim(#{n + 1}::varchar), '')" for n in range(len(names))]
    if not text:  # The shortest text of a float32 is not its value as a float64.
        floats = [n for n, each in enumerate(top.description) if str(each[1]) == "FLOAT"]
        cell = [x.replace("::", "::double::") if n in floats else x for n, x in enumerate(cell)]
    own = ", ".join(f"{cell[place]} as c{n}" for n, place in enumerate(places))
    filled, beyond = (
        f"coalesce({', '.join([*x, 'null'])}) is not null" for x in (cell, cell[width:])
    )
    query = f"select {own}, {filled} as filled, {beyond} as beyond from {origin}"
    db.execute(f"create table cells as {query} limit {MOST_ROWS + _TITLE_ROWS + 1}", given)
    db.execute(f"delete from cells where not filled or rowid < {header + 1 if text else 0}")
    check_size(source, db.execute("select count(*) from cells").fetchone()[0], len(columns))

    def place(record: int) -> str:
        return f"{source}, row {_line(table, encoding, record) if text else record + 1}"

    if shifted := db.execute("select rowid from cells where beyond limit 1").fetchone():
        raise BadInput(f"{place(shifted[0])}: has more cells than the header has names")
    _check_commas(db, columns, place)
    numbers = (_SQL[kind].format(f"c{n}") for n, (_, kind) in enumerate(columns))
    selected = ", ".join(f"coalesce({x}, 'nan')::double as c{n}" for n, x in enumerate(numbers))
    records, *values = db.execute(f"select rowid, {selected} from cells").fetchnumpy().values()

    def describe(row: int, column: int) -> str:
        record = int(records[row])
        (held,) = db.execute(f"select c{column} from cells where rowid = {record}").fetchone()
        what = "is empty" if held is None else f"holds {held!r:.40}"
        return f"{place(record)}, column '{columns[column][0]}' {what}"

    return Cells(np.stack(values, 1), describe)


def _check_commas(db: Any, columns: list[tuple[str, str]], place: Callable[[int], str]) -> None:
    """A comma is a decimal one, unless it, or a point beside it, may separate thousands."""

    def first(pattern: str, unless: str = "") -> str | None:
        for n, (name, kind) in enumerate(columns):
            match = f"regexp_full_match(c{n}, $1) and not regexp_full_match(c{n}, $2)"
            query = f"select rowid, c{n} from cells where {match} limit 1"
            if kind == "number" and (found := db.execute(query, [pattern, unless]).fetchone()):
                return f"{place(found[0])}, column '{name}': {found[1]}"
        return None

    comma, thousands = r"[-+]?\d*,\d+([eE][-+]?\d+)?", r"[-+]?[1-9]\d{0,2}%s\d{3}"
    if doubtful := first(comma):
        decimal = first(comma, unless=thousands % ",")
        if doubtful := first(thousands % r"\.") if decimal else doubtful:
            raise BadInput(f"{doubtful} is ambiguous; save numbers without thousands separators")
