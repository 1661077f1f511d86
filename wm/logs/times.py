"""Times in seconds, from a table's cells. A log has few dates and zones, so each is parsed once."""

import re
import zoneinfo
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from wm.errors import BadInput
from wm.logs.cells import Cells
from wm.logs.spelling import NUMBER

TIME_ADVICE = "Write times like 2025-01-31 13:45:00."

_ISO = "case when {0} like '____-__-__ __:__:__' then epoch(try_cast({0} as timestamp)) end"
_PARTS = ["day", "hour", "minute", "second", "half", "zone"]
_STAMP = r"(?i)^(.*?)(?:(?:^|[\pZT,_-]+)(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))?"
_STAMP += r"\pZ*(?:([ap])\.?m\b\.?)?\pZ*(.*))?$"
_HOUR = (
    "case when half = '' then hour::double else hour::double % 12 + 12 * (half ilike 'p')::int end"
)
_SECOND = "coalesce(try_cast(replace(second, ',', '.') as double), 0)"
_CLOCK = f"case when hour = '' then 0 else 3600 * ({_HOUR}) + 60 * minute::int + {_SECOND} end"
_OFFSET = re.compile(r"(?:UTC|GMT)?\s*([-+])(\d\d?):?(\d\d)?\b|(?:Z|UTC|GMT)$", re.IGNORECASE)
_EPOCH = datetime(1970, 1, 1)
_LEAP = datetime(2000, 1, 1)
"""For dates without a year or a day."""


def _midnight(text: str, order: str) -> float:
    """`order` is `dmy`, `mdy` or `ymd`. It counts where the text leaves a choice."""
    from dateutil import parser

    if not text:
        return 0.0
    with suppress(ValueError, OverflowError):
        numbers = re.findall(r"\d+", text)
        if len(numbers) == 3 and not re.search(r"[^\W\d]", text):
            order = "ymd" if len(numbers[0]) == 4 else "dmy" if "." in text else order
            year = "Y" if len(numbers[order.index("y")]) == 4 else "y"
            form = " ".join(f"%{letter}" for letter in order.replace("y", year))
            return (datetime.strptime(" ".join(numbers), form) - _EPOCH).total_seconds()
        if numbers:
            day = parser.parse(text, default=_LEAP, yearfirst=order == "ymd", ignoretz=True)
            return (day - _EPOCH).total_seconds()
    return np.nan


def _midnights(days: list[str], counts: np.ndarray, place: str) -> np.ndarray:
    """By the order of day, month and year that reads the most rows."""
    readings = {x: np.array([_midnight(day, x) for day in days]) for x in ("dmy", "mdy", "ymd")}
    unread = {order: counts[np.isnan(own)].sum() for order, own in readings.items()}
    best = {order: own for order, own in readings.items() if unread[order] == min(unread.values())}
    spans = {order: np.ptp(own[~np.isnan(own)]) for order, own in best.items() if any(own == own)}
    if not spans:
        return readings["dmy"]
    # Days that are taken for years lie further apart.
    order = min(spans, key=lambda each: spans[each])
    if order != "ymd" and {"dmy", "mdy"} <= set(best):
        apart = best["dmy"] - best["mdy"]
        if len(np.unique(apart[~np.isnan(apart)])) > 1:
            raise BadInput(f"{place} may begin with the day or with the month. {TIME_ADVICE}")
    return best[order]


def _named_offsets(names: set[str]) -> dict[str, float] | None:
    """Those of a place that uses all these names in a year, such as EST and EDT."""
    for key in sorted(zoneinfo.available_timezones()):
        zone = zoneinfo.ZoneInfo(key)
        moments = (datetime(2020, month, 1, tzinfo=UTC).astimezone(zone) for month in (1, 7))
        own = {str(x.tzname()): x.replace(tzinfo=UTC).timestamp() - x.timestamp() for x in moments}
        if names <= set(own):
            return own
    return None


def _offsets(zones: list[str], place: str) -> np.ndarray:
    """Only their differences matter, so one name alone needs no meaning."""
    known = {}
    for zone in zones:
        if found := _OFFSET.match(zone):
            sign, hours, minutes = found.groups("0")
            known[zone] = (3600.0 * int(hours) + 60 * int(minutes)) * (-1 if sign == "-" else 1)
    names = {zone for zone in zones if zone not in known and re.fullmatch(r"[^\W\d][\w/]*", zone)}
    if len(names) > 1 or (names and known):
        if not (named := _named_offsets(names)):
            listed = ", ".join(sorted(names))
            raise BadInput(f"{place} mixes time zones ({listed:.80}); write offsets like +01:00")
        known |= named
    unnamed = dict.fromkeys([*names, ""], 0.0)
    return np.array([(unnamed | known).get(zone, np.nan) for zone in zones])


def times_of(cells: Cells, column: int) -> np.ndarray:
    """NaN where a cell is no time. Numbers stay as they are."""
    if not np.isnan(values := cells.numbers(column, _ISO)).any():
        return values
    numeric = "case when not contains({0}, ':') then " + NUMBER + " end"
    values = cells.numbers(column, numeric)
    parts = f"regexp_extract({{0}}, $1, {_PARTS}) as parts"
    rest = f"select rowid as place, {parts} from cells where {{0}} notnull and ({numeric}) is null"
    rest = f"select place, parts.* from ({rest})"
    stamps = f"select place, day, zone, {_CLOCK} as clock from ({rest})"
    cells.query(column, f"create table stamps as {stamps}", _STAMP)
    kinds = "select day, zone, count(*), min(place) from stamps group by all order by 4"
    if not (found := cells.db.execute(kinds).fetchall()):
        return values
    days, zones, counts, firsts = map(list, zip(*found, strict=True))
    place = f"{cells.place(firsts[0], column)}: {cells.text(firsts[0], column):.40}"
    starts = _midnights(days, np.array(counts), place)
    starts -= _offsets(zones, f"{cells.source}, column '{cells.names[column]}'")
    known = "select unnest($1) as day, unnest($2) as zone, unnest($3) as start"
    query = f"select place, coalesce(start + clock, 'nan') as x from stamps join ({known})"
    read = cells.db.execute(f"{query} using (day, zone)", [days, zones, starts.tolist()])
    own = read.fetchnumpy()
    values[own["place"]] = own["x"]
    return values
