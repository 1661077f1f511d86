"""Numbers, words and labels, from a table's cells."""

import re

import numpy as np

from wm.errors import BadInput
from wm.logs.cells import Cells
from wm.logs.extremes import is_code
from wm.logs.log import MOST_LEFT_OUT
from wm.logs.names import plain

MOST_WORDS = 32
_MOST_ODD_FLAGS = 0.02

# Points or commas separate thousands where the other mark follows, and spaces always do.
_GROUPED = r"'[-+]?\d\d?\d?((\.\d\d\d)+,\d+|(,\d\d\d)+\.\d+|(\pZ\d\d\d)+([.,]\d+)?)'"
_WIDE = "".join(map(chr, range(0xFF0B, 0xFF1A)))
_ASCII = f"translate({{0}}, '\u2212{_WIDE}', '-+,-./0123456789')"
# Accounts write (5) and 5- for -5.
_PLAIN = rf"regexp_replace({_ASCII}, '^\((.*)\)$|^(.*\d)-$', '-\1\2')"
_UNGROUPED = rf"regexp_replace(regexp_replace({_PLAIN}, '[.,](\d+)$', '_\1'), '[.,\pZ]', '', 'g')"
_UNGROUPED = f"replace({_UNGROUPED}, '_', '.')"
_TEXT = f"case when regexp_full_match({_PLAIN}, {_GROUPED}) then {_UNGROUPED} else {_PLAIN} end"
_SPELLINGS = ("{0}", "replace({0}, ',', '.')", f"replace({_TEXT}, ',', '.')")
"""The quickest first: each is tried only where those before it fail."""
NUMBER = f"coalesce({', '.join(f'try_cast({text} as double)' for text in _SPELLINGS)})"

_SIGN = "[-+\u2212(]?"
_WITH_COMMA = _SIGN + r"(\d*|\d{1,3}([.\pZ]\d{3})+),\d+([eE][-+]?\d+)?[-)]?"
_WITH_POINT = _SIGN + r"(\d*|\d{1,3}([,\pZ]\d{3})+)\.\d+([eE][-+]?\d+)?[-)]?"
_THOUSANDS = _SIGN + r"[1-9]\d{0,2}[%s]\d{3}[-)]?"
_MISSING = re.compile(r"n/?a|nan|null|inf|\W.*")
"""Text that stands for no value, such as `#N/A` and `-`."""


def check_separators(cells: Cells, columns: list[int]) -> None:
    """Refuse `1,250` and `1.250`, unless other numbers show that the mark is a decimal one."""

    def first(mark: str, pattern: str, unless: str = "") -> str | None:
        match = "regexp_full_match({0}, $2) and not regexp_full_match({0}, $3)"
        for column in columns:
            row = cells.first(column, f"contains({{0}}, $1) and {match}", mark, pattern, unless)
            if row is not None:
                return f"{cells.place(row, column)}: {cells.text(row, column)}"
        return None

    doubtful = first(",", _WITH_COMMA)
    if doubtful and first(",", _WITH_COMMA, unless=_THOUSANDS % ","):
        doubtful = first(".", _THOUSANDS % ".")
    elif not doubtful and cells.delimiter not in ("", ","):  # As where commas are decimal marks.
        decimal = first(".", _WITH_POINT, unless=_THOUSANDS % ".")
        doubtful = None if decimal else first(".", _THOUSANDS % ".")
    if doubtful:
        advice = "save numbers without thousands separators, or with more or fewer decimals"
        raise BadInput(f"{doubtful} is ambiguous; {advice}")


def labels_of(cells: Cells, column: int) -> np.ndarray:
    return cells.numbers(column, "case when {0} is not null then hash({0}) >> 12 end")


def blanks_of(cells: Cells, column: int) -> np.ndarray:
    """Where a cell does not even try to be a number."""
    return cells.numbers(column, r"regexp_matches({0}, '\d')") != 1


def numbers_of(cells: Cells, column: int) -> np.ndarray:
    """Words such as `no` and `F` are flags only in a column of flags. Elsewhere they are faults."""
    values = cells.numbers(column, NUMBER)
    unread = np.isnan(values)
    if unread.any() and np.isin(values[~unread & ~is_code(values)], (0, 1)).all():
        return np.where(unread, cells.numbers(column, "try_cast({0} as boolean)::int"), values)
    return values


def words_of(cells: Cells, column: int) -> tuple[np.ndarray, tuple[str, ...]] | None:
    """If the column holds categories: each row's place among the words, and those."""
    facts = f"count(*), any_value({NUMBER}), try_cast({{0}} as boolean) is not null"
    query = f"select {{0}}, {facts} from cells where {{0}} notnull group by 1 order by 2 desc, 1"
    found = [
        (text, count, number, flag)
        for text, count, number, flag in cells.query(column, query).fetchmany(4 * MOST_WORDS)
        if not (_MISSING.fullmatch(plain(text)) or is_code(number or 0))
    ]
    texts = [text for text, *_ in found]
    spellings = {plain(text): text for text in reversed(texts)}
    if len(spellings) > MOST_WORDS or any(number and number % 1 for _, _, number, _ in found):
        return None
    total = sum(count for _, count, *_ in found)
    wordy = [(count, flag) for text, count, _, flag in found if text[0].isalpha()]
    if sum(count for count, _ in wordy) <= MOST_LEFT_OUT * total:
        return None
    if sum(count for count, flag in wordy if not flag) <= _MOST_ODD_FLAGS * total:
        return None
    keys = sorted(spellings)
    places = [keys.index(plain(text)) for text in texts]
    values = cells.numbers(column, "$1[list_position($2, {0})]", places, texts)
    return values, tuple(spellings[key] for key in keys)
