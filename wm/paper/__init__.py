"""Ha and Schmidhuber's "World Models", one file for each step.

In reading order: `interfaces`, `play`, `collect`, `train_vae`, `train_rnn`, `fit`, `starts`,
`dream`, `evolve`, `select`, `evaluate`. V, M and C themselves are in `wm.models`.
"""
