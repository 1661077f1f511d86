# What `make demo` runs: `dodge` with less of everything.
extends: dodge
collect: {steps: 40000}
vae: {batches: 800}
rnn: {batches: 1000}
controller: {max_generations: 30}
