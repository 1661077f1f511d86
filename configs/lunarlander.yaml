# Land between the flags; solved at 200. Made for `wm loop`. Needs the box2d extra.
env: {id: LunarLander-v3}
collect: {steps: 30000}
vae: {batches: 300, hidden_size: 32}
rnn: {hidden_size: 64, batches: 2000, sequence_length: 16}
controller: {max_generations: 40, time_limit: 150, save_every: 10}
loop:
  round_steps: 10000
  updates_per_step: 0.08
  vae_updates_per_step: 0
  generations: 30
  exploration: 0.1
  validation_episodes: 8
  max_steps: 200000
