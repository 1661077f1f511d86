# Raise the line coverage of a PySide6 application, from screenshots. Needs the gui extra.
# For your own application, extend this preset and set factory and cover.
env:
  id: wm/QtApp-v0
  kwargs: {factory: "wm_sample_app:create_window", cover: wm_sample_app}
  time_limit: 100
collect: {steps: 35000, policy: suggested, task_steps: 500}
vae: {latent_size: 24, batches: 2000, channels: [16, 32, 64], hidden_size: 128}
rnn:
  shared_components: true
  number_of_gaussians: 5
  pointer_grid: [32, 32]
  sequence_length: 100
  batch_size: 12
  batches: 1500
controller:
  start: episode_start
  sample_actions: true
  trust: 2
  time_limit: 100
  population_size: 16
  number_of_samples: 16
  number_of_evaluations: 8
  max_generations: 32
  save_every: 8
  validation_candidates: 2
  validation_episodes: 10
evaluation: {episodes: 50}
