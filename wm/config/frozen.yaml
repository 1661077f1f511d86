# What a stored run means by a key that it lacks: the defaults of format 1, and for each later key
# the value that does what wm did without it. Add new keys here; never change a value.
method: paper
seed: 0
device: auto
workers: auto
worker_timeout: 60.0
ray: null
env: {id: wm/Dodge-v0, kwargs: {}, actions: [], action_repeat: 1, time_limit: null,
  observation_key: null, render: false, crop: null, resize: null, wrappers: [],
  single_instance: false, read: {}}
data: {sources: [], observation: [], action: [], reward: null, reward_function: null, episode: null,
  time: null, termination: null, action_bounds: [], angles: [], trusted: [], encoding: utf-8, sha256: null}
plant: {external: [], limits: [], cost_is_limit: true, max_change: [], baseline: null,
  dithered: false, exploration: 0.1}
collect: {steps: 50000, policy: auto, hold: 4, correlation: 0.8, patience: null, task_steps: 2000,
  validation_share: 0.05, mirror: [], seed: null}
vae: {latent_size: null, learning_rate: 0.003, schedule: one_cycle, batches: 2000, batch_size: 32,
  channels: [32, 64], patch: 4, hidden_size: 256, kl_weight: 1.0, kl_warmup: 0.1, free_bits: 0.0,
  rare_colour_power: 0.5, seed: null, form: vae}
rnn: {hidden_size: 128, number_of_gaussians: 3, shared_components: false, pointer_grid: null,
  learning_rate: 0.004, schedule: one_cycle, batches: 2000, batch_size: 32, sequence_length: 32,
  weight_decay: 0.05, reward_weight: 5.0, termination_weight: 20.0, forecasts: [],
  forecast_batches: 500, seed: null, form: lstm, discount: null, value_batches: 150,
  pessimism: 0.0}
controller: {objective: dream, population_size: 32, sigma: 0.1, number_of_samples: 16,
  number_of_evaluations: 16, max_generations: 150, target_return: null, time_limit: 60,
  temperature: 1.0, stop_when_total_reward_exceeded: false, hidden_size: null,
  sample_actions: false, trust: null, start: recorded, warmup: 12, foresight: [],
  foresight_follow: 0, foresight_every: null, diagonal_above: 300, candidates_per_task: null,
  save_every: 10, validation_candidates: 5, validation_episodes: 10, optimiser: cma,
  learning_rate: 0.01, largest_lead: 3.0, look_ahead: false}
loop: {prefill_steps: null, round_steps: 5000, lag: 1, environments: 4, exploration: 0.2,
  updates_per_step: 0.1, vae_updates_per_step: 0.02, learning_rate_factor: 0.5, generations: 30,
  half_life: null, surprise: 0.0, store_steps: null, validation_episodes: 5, variants: [],
  clip_every: 5, max_rounds: null, max_steps: null, max_seconds: null, target_return: null,
  validation_share: null, correlation: null, validation_steps: null}
evaluation: {episodes: 100, stop_mode: episodes, amount: null, time_limit: 1000}
logging: {progress_bars: true, scalar_frequency: 1, checkpoint_seconds: 15.0,
  save_checkpoints: true, tensorboard: true, comet: auto, mlflow: null, wandb: 'off', project: wm,
  report: true}
