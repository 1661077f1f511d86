# The recipe of `wm learn`, which adds the keys that follow from the spaces and the budget.
collect: {correlation: 0.9, hold: 3, validation_share: 0.02}
vae: {form: auto}
rnn:
  form: auto
  discount: auto
  learning_rate: 0.006
  batches: 800
  batch_size: 16
  sequence_length: 16
  reward_weight: 10
  termination_weight: 25
  value_batches: 200
controller:
  optimiser: low_rank
  hidden_size: 256
  population_size: 768
  number_of_samples: 1
  sigma: 0.4
  time_limit: 5
  temperature: 0.01
  max_generations: 40
  save_every: 10
loop:
  round_steps: 1000
  lag: 0
  environments: 1
  exploration: [0, 0.9]
  correlation: 0.7
  updates_per_step: 0.2
  learning_rate_factor: 1
  generations: 40
  half_life: 50
  validation_episodes: 3
  validation_share: 0.06
  clip_every: 0
evaluation: {episodes: 50, time_limit: 27000}
logging: {scalar_frequency: 100}
