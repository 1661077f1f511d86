# Land between the flags; solved at 200. Made for `wm loop`: random play never sees a landing.
# Needs the box2d extra.
env: {id: LunarLander-v3, action_repeat: 3}
collect: {steps: 30000, hold: 2}
vae: {batches: 300, hidden_size: 32}
rnn: {hidden_size: 64, batches: 2000, sequence_length: 16, reward_weight: 25}
controller: {max_generations: 40, time_limit: 100}
loop:
  round_steps: 12000
  updates_per_step: 0.08
  vae_updates_per_step: 0
  generations: 40
  half_life: 6
  exploration: 0.03
  validation_episodes: 8
  clip_every: 10
  max_steps: 500000
