# Take-cover as in `doom`, made for `wm loop`: later in an episode there are more monsters than
# random play ever lives to see. Long shares let the actors' episodes get that far.
extends: doom
collect: {task_steps: 12500}
vae: {batches: 3000}
rnn: {batches: 1500}
controller:
  foresight: [2]
  foresight_follow: 22
  foresight_every: 8
  sigma: 0.3
  time_limit: 50
  max_generations: 64
  save_every: 16
  validation_episodes: 0
loop:
  prefill_steps: 50000
  round_steps: 50000
  lag: 0
  exploration: 0.1
  updates_per_step: 0.04
  vae_updates_per_step: 0.015
  generations: 80
  validation_episodes: 0
  clip_every: 0
  max_steps: 250000
evaluation: {episodes: 1000}
