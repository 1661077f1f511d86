# The whole pipeline in seconds. It checks an installation and learns next to nothing.
env: {id: wm/Dodge-v0, time_limit: 50}
collect: {steps: 1200, task_steps: 300}
vae: {latent_size: 8, batches: 30, batch_size: 16, channels: [8, 16], hidden_size: 32}
rnn: {hidden_size: 16, number_of_gaussians: 2, batches: 30, batch_size: 8, sequence_length: 16}
controller:
  population_size: 8
  number_of_samples: 4
  number_of_evaluations: 4
  max_generations: 4
  time_limit: 16
  warmup: 4
  save_every: 2
  validation_episodes: 2
evaluation: {episodes: 5}
loop: {round_steps: 300, generations: 2, validation_episodes: 2, max_rounds: 2}
