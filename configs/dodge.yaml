# A small pixel game in which a good policy has to see motion.
env: {id: wm/Dodge-v0}
collect: {steps: 100000, hold: 6}
vae: {latent_size: 12, batches: 2000, batch_size: 32, channels: [16, 32], hidden_size: 128}
rnn: {hidden_size: 128, batches: 3000}
controller: {number_of_samples: 32, max_generations: 100, time_limit: 40}
