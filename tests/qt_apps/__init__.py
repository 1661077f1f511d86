"""Small applications for the Qt environment's tests, and where to click in them."""

import ast
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
PANEL = FOLDER / "panel.py"
PANEL_KWARGS = {"factory": f"{PANEL}:Panel", "cover": str(PANEL)}

# Read, not imported: the tests' own process stays free of Qt.
BUTTONS = ast.literal_eval(PANEL.read_text().split("BUTTONS = ")[1].split("\nROW")[0])
NOTHING = [280, 380]


def at(button):
    return [50, 20 * BUTTONS.index(button) + 10]


def line_of(text):
    (number,) = (n for n, line in enumerate(PANEL.read_text().splitlines(), 1) if text in line)
    return number


def play(env, *clicks):
    """Reset, click on named buttons or points, and return the last step's result."""
    env.reset()
    return [env.step(at(click) if isinstance(click, str) else click) for click in clicks][-1]
