"""Ha and Schmidhuber's "World Models", one file for each step.

In reading order: `train_vae`, `train_rnn`, `fit`, `starts`, `dream`, `evolve`, and `assembly`,
which puts them together with the options `forecasts`, `foresight` and `pointer`. V, M and C
themselves are in `wm.models`, and all work on real episodes is in `wm.real`.
"""
