"""What became of the logs' rows."""

from collections import Counter
from typing import Any

from wm.logs.log import Log
from wm.logs.words import words_in


def account_of(logs: list[Log]) -> dict[str, Any]:
    """Each of the `rows` is one of the `steps`, or is counted in `left_out` under its reason."""
    rows, steps = sum(log.rows for log in logs), sum(log.steps for log in logs)
    reasons: Counter[str] = Counter()
    for log in logs:
        reasons += log.left_out
    reasons["with no next row in their episode"] = rows - steps - reasons.total()
    return {
        "rows": rows,
        "steps": steps,
        "episodes": sum(len(log.episodes) for log in logs),
        "left_out": dict(+reasons),
        "categories": words_in(logs),
        "notices": [notice for log in logs for notice in log.notices],
    }


def account_lines(account: dict[str, Any]) -> list[str]:
    """Without the notices."""
    lines = ["{rows:,} rows give {steps:,} steps in {episodes:,} episode(s)".format_map(account)]
    if reasons := [f"{count:,} {reason}" for reason, count in account["left_out"].items()]:
        lines.append(f"rows that are no step: {'; '.join(reasons)}")
    for name, words in account["categories"].items():
        lines.append(f"'{name}' is a category: {', '.join(words)}")
    return lines
