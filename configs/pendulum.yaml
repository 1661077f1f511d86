# Swing a pendulum up and hold it there.
env: {id: Pendulum-v1}
collect: {steps: 40000}
vae: {batches: 300, hidden_size: 32}
rnn: {hidden_size: 64, batches: 3000, sequence_length: 16}
controller: {max_generations: 200, time_limit: 80, hidden_size: 8, sigma: 0.2, save_every: 20}
