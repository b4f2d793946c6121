# BM² as near to its paper as the settings reach: 50,000 steps of 1000 rows on one 3 x 768 network,
# with 5000 fresh pairs every 200 steps. docs/methods.md lists what still differs.
source: data/source.npy
target: data/target.npy
run: runs/published-bm2
method: bm2
rounds: 250
smoothing: 0
network:
  width: 768
  depth: 2  # after the first layer
  potential: false
  shared: true
train:
  steps: 200
  batch: 1000
  optimiser: adamw
  lr: 1.0e-4
  average: 0.999
coupling:
  start: independent
  warmup: 0  # leaves the one round that every run starts with
  anchor: 0
  lag: 0
  shard: 5000
  shards: 1
sampler:
  steps: 200  # Heun's, in place of Euler's
