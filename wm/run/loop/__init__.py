"""Collect, learn and evaluate in rounds, side by side. Each role runs the stages' own code."""

from wm.run.loop.budget import check_loop
from wm.run.loop.schedule import run_loop
