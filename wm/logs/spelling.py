"""Numbers, times and labels, from the columns `c0`, `c1`, ... of text in DuckDB's table `cells`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wm.errors import BadInput

Place = Callable[[int], str]
"""Names a row by its id."""

TIME_ADVICE = "Write times like 2025-01-31 13:45:00."

# Points or commas separate thousands where the other mark follows, and spaces always do.
_GROUPED = r"'[-+]?\d\d?\d?((\.\d\d\d)+,\d+|(,\d\d\d)+\.\d+|(\pZ\d\d\d)+([.,]\d+)?)'"
_PLAIN = "replace({0}, chr(8722), '-')"
_UNGROUPED = rf"regexp_replace(regexp_replace({_PLAIN}, '[.,](\d+)$', '_\1'), '[.,\pZ]', '', 'g')"
_UNGROUPED = f"replace({_UNGROUPED}, '_', '.')"
_TEXT = f"case when regexp_full_match({_PLAIN}, {_GROUPED}) then {_UNGROUPED} else {_PLAIN} end"
_NUMBER = f"coalesce(try_cast({{0}} as double), try_cast(replace({_TEXT}, ',', '.') as double))"
_CLOCKS = (" %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p", "")
_SLASHED = r"regexp_matches({0}, '^\d\d?/\d\d?/\d\d')"


def _dated(*days: str) -> str:
    return f"epoch(try_strptime({{0}}, {[day + clock for day in days for clock in _CLOCKS]}))"


_TIMES = ["epoch(try_cast({0} as timestamp))", _dated("%d.%m.%Y", "%d %b %Y")]
_TIME = f"coalesce({_NUMBER}, {', '.join(_TIMES)}, epoch(try_cast({{0}} as time)))"


def _fetch(db: Any, column: int, sql: str) -> np.ndarray:
    query = f"select coalesce(({sql.format(f'c{column}')})::double, 'nan') as x from cells"
    return np.asarray(db.execute(query).fetchnumpy()["x"])


def _numbers(db: Any, column: int) -> np.ndarray:
    """Words such as `no` and `F` are flags only in a column of flags. Elsewhere they are faults."""
    values = _fetch(db, column, _NUMBER)
    if (unread := np.isnan(values)).any() and np.isin(values[~unread], (0, 1)).all():
        return np.where(unread, _fetch(db, column, "try_cast({0} as boolean)::int"), values)
    return values


def _times(db: Any, column: int, name: str, place: Place) -> np.ndarray:
    """A day above 12 tells whether dates with slashes begin with the day or with the month."""
    query = f"select rowid, c{column} from cells where {_SLASHED.format(f'c{column}')} limit 1"
    if not (slashed := db.execute(query).fetchone()):
        return _fetch(db, column, _TIME)
    day, month = (_fetch(db, column, _dated(f"{x}/%y", f"{x}/%Y")) for x in ("%d/%m", "%m/%d"))
    lead = int(np.isnan(month).sum() - np.isnan(day).sum())
    if not lead and len(np.unique((day - month)[~np.isnan(day - month)])) > 1:
        seen = f"{place(slashed[0])}, column '{name}': {slashed[1]:.40}"
        raise BadInput(f"{seen} may begin with the day or with the month. {TIME_ADVICE}")
    return day if lead > 0 else month


def _check_commas(db: Any, columns: list[tuple[str, str]], place: Place) -> None:
    """A comma is a decimal one, unless it, or a point beside it, may separate thousands."""

    def first(pattern: str, unless: str = "") -> str | None:
        for n, (name, kind) in enumerate(columns):
            match = f"regexp_full_match(c{n}, $1) and not regexp_full_match(c{n}, $2)"
            query = f"select rowid, c{n} from cells where {match} limit 1"
            if kind == "number" and (found := db.execute(query, [pattern, unless]).fetchone()):
                return f"{place(found[0])}, column '{name}': {found[1]}"
        return None

    comma = r"[-+−]?(\d*|\d{1,3}([.\pZ]\d{3})+),\d+([eE][-+]?\d+)?"  # noqa: RUF001
    thousands = r"[-+−]?[1-9]\d{0,2}%s\d{3}"  # noqa: RUF001
    if doubtful := first(comma):
        decimal = first(comma, unless=thousands % ",")
        if doubtful := first(thousands % r"\.") if decimal else doubtful:
            raise BadInput(f"{doubtful} is ambiguous; save numbers without thousands separators")


def values_of(db: Any, columns: list[tuple[str, str]], place: Place) -> np.ndarray:
    """`[rows, columns]`, NaN where unreadable. A kind is `number`, `time` or `label`."""
    _check_commas(db, columns, place)

    def read(column: int, name: str, kind: str) -> np.ndarray:
        if kind == "label":
            return _fetch(db, column, "case when {0} is not null then hash({0}) >> 12 end")
        return _times(db, column, name, place) if kind == "time" else _numbers(db, column)

    return np.stack([read(n, *column) for n, column in enumerate(columns)], 1)
