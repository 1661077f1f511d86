"""`wm learn` as a run: its settings, its learner in the loop, and its short test."""
