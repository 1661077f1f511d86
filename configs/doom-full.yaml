# Take-cover for `wm loop`, within 250,000 real steps. Needs the doom extra.
extends: doom
vae: {batches: 4000}
rnn: {batches: 1200}
controller: {max_generations: 30, save_every: 15}
loop:
  prefill_steps: 25000
  round_steps: 25000
  lag: 0
  exploration: 0.1
  updates_per_step: 0.035
  vae_updates_per_step: 0.02
  generations: 30
  validation_episodes: 0
  max_steps: 250000
  clip_every: 0
evaluation: {episodes: 1000}
