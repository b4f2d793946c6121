# IMF with the budget of published-bm2.yaml, in ten phases of 5000 steps: the first on independent
# pairs, then one direction at a time. docs/methods.md lists what still differs from the paper.
source: data/source.npy
target: data/target.npy
run: runs/published-imf
method: imf
rounds: 250
smoothing: 0
network:
  width: 768
  depth: 2  # after the first layer
  potential: false
train:
  steps: 100  # a phase gives both directions' steps to one
  batch: 1000
  optimiser: adamw
  lr: 1.0e-4
  average: 0.999
coupling:
  start: independent
  warmup: 0.1
  phases: 9
  anchor: 0
  shard: 5000
  shards: 1
sampler:
  steps: 200  # Heun's, in place of Euler's
