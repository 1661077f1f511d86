# Take-cover as in `doom`, made for `wm loop`: later in an episode there are more monsters than
# random play ever lives to see. Long shares let the actors' episodes get that far.
extends: doom
collect: {task_steps: 12500, mirror: [0, 2, 1]}
vae: {batches: 3000}
rnn: {batches: 2000, weight_decay: 0.15}
controller:
  # A fireball flies for about 20 decisions, and may leave the view long before it hits.
  warmup: 24
  foresight: [1]
  foresight_follow: 40
  time_limit: 70
  foresight_every: 8
  # Deaths are rare, so a candidate needs many dreams, and the result a long average.
  population_size: 16
  number_of_samples: 128
  sigma: 0.15
  save_every: 96
  max_generations: 48
  validation_episodes: 0
loop:
  prefill_steps: 50000
  round_steps: 200000
  lag: 0
  exploration: 0.1
  updates_per_step: 0.1
  vae_updates_per_step: 0.04
  learning_rate_factor: 0.9
  generations: 192
  validation_episodes: 0
  clip_every: 0
  max_steps: 250000
evaluation: {episodes: 1000}
