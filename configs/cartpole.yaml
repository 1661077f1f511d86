# Balance a pole from four numbers. Solved at 475.
env: {id: CartPole-v1}
collect: {steps: 30000, hold: 2}
vae: {batches: 300, hidden_size: 32}
rnn: {hidden_size: 32, batches: 2000, sequence_length: 16}
controller: {max_generations: 80, time_limit: 150}
