# Short runs that choose the recipe of sweep.yaml, by val_acc alone
name: omniglot-600-tuning
trial:
  protocol: tasks
  dataset: omniglot-lake
  labels: growing
  inner: prototypes
  rotations: train
  augment: [crop]
  image_size: 32
  precision: bf16
  ways: 100
  shots: 2
  queries: 2
  length: 1
  objective: final
  meta_batch: 1
  lr: 3e-3
  schedule: cosine
  steps: 500
  eval_ways: 1
  eval_shots: 15
  eval_queries: 5
  eval_length: 201
  eval_runs: 10
  score_every: 201
variants:
  prototypes: {}
  gemcl: {inner: gemcl}
  faster: {lr: 1e-2}
  more-ways: {ways: 200, shots: 1, queries: 1}
seeds: [10]
