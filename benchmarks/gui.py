"""The strategies of `wm test-gui` on applications from PySide6-Examples (pip install that).

For each application and seed, the monkey takes 1,500 steps. Then the learner takes 750, and goes
on until it has had as much time as the monkey. Their clicks are real.
"""

import json
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import mean
from typing import Any

import click

from wm import files
from wm.errors import BadInput
from wm.gui.tester.run import STRATEGIES, application
from wm.gui.tester.session import Session

EXAMPLES = {
    "address_book": "widgets/itemviews/address_book/main.py",
    "diagramscene": "widgets/graphicsview/diagramscene/diagramscene.py",
    "editabletreemodel": "widgets/itemviews/editabletreemodel/main.py",
    "mdi": "widgets/mainwindows/mdi/mdi.py",
    "spreadsheet": "widgets/itemviews/spreadsheet/main.py",
    "tetrix": "widgets/widgets/tetrix/tetrix.py",
}
HEADINGS = {
    "statements": "Statements",
    "monkey_half": "Monkey, half the steps",
    "monkey": "Monkey",
    "learner": "Learner, half the steps",
    "learner_same_time": "Learner, the monkey's time",
    "monkey_crashes": "Monkey's crashes",
    "learner_crashes": "Learner's crashes, half the steps",
    "monkey_seconds": "Monkey's seconds",
    "learner_seconds": "Learner's seconds, half the steps",
}

Row = dict[str, Any]


def explore(entry: str, strategy: str, seed: int, steps: int, seconds: float = 0) -> list[Row]:
    """The state after each step, until both the steps and the seconds are spent."""
    with application(entry) as app:
        session, began = Session(app, STRATEGIES[strategy], seed), time.monotonic()
        states: dict[int, Row] = {}
        while session.steps < steps or time.monotonic() - began < seconds:
            session.advance()
            states[session.steps] = {
                "seconds": round(time.monotonic() - began, 2),
                "covered": len(session.covered),
                "statements": len(session.statements),
                "crashes": sorted(session.crashes),
            }
    return list(states.values())


def compare(entry: str, seed: int, steps: int) -> Row:
    monkey = explore(entry, "monkey", seed, steps)
    last = monkey[steps]
    learner = explore(entry, "learner", seed, steps // 2, last["seconds"])
    half = learner[steps // 2]
    in_time = [learner[0], *(state for state in learner if state["seconds"] <= last["seconds"])]
    return {
        "statements": last["statements"],
        "monkey_half": monkey[steps // 2]["covered"],
        "monkey": last["covered"],
        "learner": half["covered"],
        "learner_same_time": in_time[-1]["covered"],
        "monkey_crashes": len(last["crashes"]),
        "learner_crashes": len(half["crashes"]),
        "monkey_seconds": last["seconds"],
        "learner_seconds": half["seconds"],
        "crashes": {
            "monkey": last["crashes"],
            "learner": half["crashes"],
            "learner_same_time": in_time[-1]["crashes"],
        },
    }


def table(rows: list[Row]) -> str:
    """Means over the seeds. In the last line, coverage is the mean share of the statements."""
    lines = [["Application", *HEADINGS.values()], ["---"] * (1 + len(HEADINGS))]
    for app in dict.fromkeys(row["app"] for row in rows):
        means = (mean(row[key] for row in rows if row["app"] == app) for key in HEADINGS)
        lines.append([app, *(f"{value:.1f}".removesuffix(".0") for value in means)])
    keys = list(HEADINGS)
    shares = (mean(row[key] / row["statements"] for row in rows) for key in keys[1:5])
    others = (mean(row[key] for row in rows) for key in keys[5:])
    lines.append(["Mean", "", *(f"{x:.2%}" for x in shares), *(f"{x:.2f}" for x in others)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def entry_of(app: str) -> str:
    if app not in EXAMPLES:
        return app
    package = find_spec("PySide6")
    path = Path(package.origin if package and package.origin else "").parent / "examples"
    if not (path / EXAMPLES[app]).exists():
        raise BadInput("The applications are missing: pip install --no-deps PySide6-Examples")
    return str(path / EXAMPLES[app])


@click.command(help=__doc__)
@click.argument("apps", nargs=-1)
@click.option("--seed", "seeds", type=click.IntRange(0), multiple=True, help="Default: 1, 2, 3.")
@click.option("--steps", type=click.IntRange(2), default=1500, help="The monkey's. Default: 1500.")
@click.option("--save", type=click.Path(path_type=Path), help="A JSON file; its rows are kept.")
@click.option("--json", "as_json", is_flag=True, help="Print the rows as JSON.")
def main(
    apps: tuple[str, ...], seeds: tuple[int, ...], steps: int, save: Path | None, as_json: bool
) -> None:
    saved = files.read_json(save) if save and save.exists() else []
    rows = []
    for seed in seeds or (1, 2, 3):
        for app in apps or EXAMPLES:
            case = {"app": app, "seed": seed, "steps": steps}
            row = next((row for row in saved if case.items() <= row.items()), None)
            if row is None:
                try:
                    row = case | compare(entry_of(app), seed, steps)
                except BadInput as error:
                    raise click.UsageError(str(error)) from None
                click.echo(json.dumps(row), err=True)
                saved.append(row)
                if save:
                    files.write_json(save, saved)
            rows.append(row)
    click.echo(json.dumps(rows) if as_json else table(rows))


if __name__ == "__main__":
    main()
