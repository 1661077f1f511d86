# Take-cover as in `doom`, made for `wm loop`: later in an episode there are more monsters than
# random play ever lives to see. Long shares let the actors' episodes get that far.
extends: doom
collect: {task_steps: 12500, mirror: [0, 2, 1]}
vae: {batches: 3000}
rnn: {batches: 3000, weight_decay: 0.15, forecasts: [5, 10, 25]}
controller:
  foresight: []
  population_size: 8
  number_of_samples: 128
  sigma: 0.3
  time_limit: 50
  max_generations: 8
  save_every: 4
  validation_episodes: 0
loop:
  prefill_steps: 50000
  round_steps: 50000
  lag: 0
  exploration: 0.1
  updates_per_step: 0.06
  vae_updates_per_step: 0.015
  generations: 8
  validation_episodes: 0
  clip_every: 0
  max_steps: 250000
evaluation: {episodes: 1000}
