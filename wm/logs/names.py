"""Find a user's columns by their names."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from wm.errors import BadInput


def plain(name: object) -> str:
    """Without letter case, extra spaces, or the choice between spellings of an accent."""
    return " ".join(unicodedata.normalize("NFC", str(name or "")).split()).casefold()


def places_of(names: Sequence[str], header: Iterable[Any], source: str) -> list[int]:
    """Where the header holds each name. One that is spelt exactly so comes first."""
    cells, places = {n: str(x) for n, x in enumerate(header) if x not in (None, "")}, []
    for name in names:
        found = [n for n, cell in cells.items() if cell == name]
        found = found or [n for n, cell in cells.items() if plain(cell) == plain(name)]
        if len(found) > 1:
            raise BadInput(f"{source} has {len(found)} columns named '{name}'; rename one")
        if not found:
            close, every = difflib.get_close_matches(name, cells.values(), 1), cells.values()
            hint = f"did you mean '{close[0]}'?" if close else f"it has {', '.join(every):.300}"
            raise BadInput(f"{source} has no column '{name}'; {hint}")
        places += found
    return places
