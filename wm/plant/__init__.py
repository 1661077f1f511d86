"""`wm learn` where a mistake is dear: from logs, from a baseline, or within limits.

`caution` is the agent that departs from the baseline only as far as the data back it. Its checks
and the verdict are `trial`s: real episodes, replayed with another controller in the models of a
`bootstrap`.

Shapes are named as in `wm.agent`. K counts such models, and N the windows of episodes.
"""
