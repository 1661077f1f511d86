# Swing a pendulum up and hold it there.
env: {id: Pendulum-v1}
collect: {steps: 40000}
vae: {batches: 300, hidden_size: 32}
rnn: {hidden_size: 64, batches: 3000, sequence_length: 16}
controller: {max_generations: 200, time_limit: 80, hidden_size: 8, sigma: 0.2, save_every: 20}
loop:
  prefill_steps: 8000
  round_steps: 3200
  updates_per_step: 0.25
  vae_updates_per_step: 0
  generations: 40
  validation_episodes: 5
  clip_every: 0
  max_steps: 30000
