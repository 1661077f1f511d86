"""The method of `wm learn`: evolve a controller on short dreams that a critic ends.

Read `agent` first; it is one round. `recipe` holds every setting, and `derive` those that follow
from the task. Nothing here knows of files, processes or configs.

Docstrings name shapes: P counts candidates, R the dreams of each, T steps, and Z, A and F the
numbers of a latent, an action and a controller's features.
"""
