# ViZDoom take-cover at the stock skill 4, from pixels, capped at 2,100 tics (525 steps of 4).
# Needs the doom extra.
env:
  id: vizdoom.gymnasium_wrapper:VizdoomTakeCover-v1
  kwargs: {frame_skip: 4, screen_resolution: RES_160X120}
  time_limit: 525
  observation_key: screen
  crop: [40, 80, 0, 160]
  resize: [16, 64]
collect: {steps: 200000, hold: 8}
vae: {latent_size: 32, batches: 5000, batch_size: 64}
rnn: {hidden_size: 192, batches: 3500, sequence_length: 40}
controller:
  foresight: [4, 8, 14, 24]
  number_of_samples: 32
  max_generations: 40
  time_limit: 100
  save_every: 20
  validation_candidates: 2
  validation_episodes: 10
evaluation: {episodes: 300}
