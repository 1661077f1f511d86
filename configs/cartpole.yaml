# Balance a pole from four numbers. Solved at 475.
env: {id: CartPole-v1}
collect: {steps: 30000, hold: 2}
vae: {batches: 300, hidden_size: 32}
rnn: {hidden_size: 32, batches: 2000, sequence_length: 16}
controller: {max_generations: 80, time_limit: 150}
loop:
  prefill_steps: 4000
  round_steps: 2000
  updates_per_step: 0.3
  vae_updates_per_step: 0
  validation_episodes: 3
  clip_every: 0
  max_steps: 20000
