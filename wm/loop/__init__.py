"""Collect, learn and evaluate in rounds, side by side. Each role runs the stages' own code."""

from wm.loop.budget import check_loop
from wm.loop.schedule import run_loop
