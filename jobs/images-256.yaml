# Photographs at 256 x 256 on cluster.yaml: four GPUs train and six simulate, which keeps both
# kinds busy. Put your bucket's name below, and run it with `sbridge submit`.
source: s3://BUCKET/afhq/train/cat
target: s3://BUCKET/afhq/train/wild
run: s3://BUCKET/runs/cat-to-wild
method: bm2
preset: gpu
data:
  size: 256
train:
  batch: 128
  accumulate: 4 # one piece a trainer, so each loads only its quarter of the pairs
  flip: true
coupling:
  half: true
  lag: 2 # simulators need not wait for the last round's commit
ray: auto
trainers: 4
simulators: 6
device: cuda
