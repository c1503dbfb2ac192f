# 600 Omniglot classes, learned one at a time from 15 images each. tuning.yaml chose our recipe
name: omniglot-600-cpu
trial:
  protocol: tasks
  dataset: omniglot-lake
  labels: growing
  inner: gemcl
  precision: bf16
  image_size: 32
  rotations: train
  augment: [crop]
  ways: 100
  shots: 2
  queries: 2
  length: 1
  objective: final
  meta_batch: 1
  lr: 3e-3
  schedule: cosine
  steps: 4000
  eval_ways: 1
  eval_shots: 15
  eval_queries: 5
  eval_length: 600
  eval_runs: 10
  score_every: 25
seeds: 3
