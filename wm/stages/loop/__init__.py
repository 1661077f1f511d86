"""Collect, learn and evaluate in rounds, side by side. Each role runs the stages' own code."""

from wm.stages.loop.budget import check_loop
from wm.stages.loop.schedule import adopt_best, run_loop

__all__ = ["adopt_best", "check_loop", "run_loop"]
