# GeMCL's network and episodes, for 200 of its 20,000 steps
name: omniglot-600-their-network
trial:
  protocol: tasks
  dataset: omniglot-lake
  labels: growing
  image_size: 84
  precision: bf16
  ways: 20
  shots: 5
  queries: 15
  length: 1
  objective: final
  meta_batch: 1
  schedule: cosine
  steps: 200
  eval_ways: 1
  eval_shots: 15
  eval_queries: 5
  eval_length: 600
  eval_runs: 5
  score_every: 100
variants:
  gemcl: {inner: gemcl}
  untrained: {inner: prototypes, init: random}
seeds: 1
