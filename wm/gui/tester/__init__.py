"""`wm test-gui`: explores an application for all the code and all the crashes it can reach.

In reading order: `session` is the loop over real steps, and `arguments` turns an action into a
step. `monkey` is the baseline. `model` (with `gains` and `frontier`), `dream` and `learner` are
the method: a world model, and a policy evolved in it. `run` keeps a session in a folder, with
`journal`, `evidence`, `exports` and `report`.
"""
