# Drive a random track from pixels. Made for `wm loop`: random play hardly leaves the start.
# Needs the box2d extra.
env:
  id: CarRacing-v3
  # Steering, gas, brake. Over the whole Box, the car mostly presses both pedals at once.
  actions: [[0, 0, 0], [-0.6, 0.1, 0], [0.6, 0.1, 0], [0, 0.4, 0], [0, 0, 0.3]]
  action_repeat: 4
  resize: [48, 48]
collect: {steps: 16000, hold: 3, patience: 100}
vae: {latent_size: 24, batches: 1500}
rnn: {batches: 800, sequence_length: 24, reward_weight: 10}
controller:
  foresight: [2]
  # In shorter dreams a crash costs too little, and the car learns to race into bends.
  foresight_follow: 30
  time_limit: 70
  foresight_every: 8
  sigma: 0.3
  number_of_samples: 32
  max_generations: 24
  save_every: 8
  validation_episodes: 0
loop:
  round_steps: 20000
  lag: 0
  exploration: 0.1
  updates_per_step: 0.05
  vae_updates_per_step: 0.03
  generations: 32
  validation_episodes: 0
  clip_every: 0
  max_steps: 136000
