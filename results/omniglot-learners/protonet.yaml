# The preset omniglot-protonet with one shot, for the 2000 steps before its authors first halve the rate
name: omniglot-protonet-curve
trial:
  protocol: domains
  domains: [omniglot]
  image_size: 28
  trunk_norm: shared_bn
  heads: none
  ways: 60
  shots: 1
  queries: 5
  meta_batch: 1
  precision: bf16
  eval_ways: 5
  eval_queries: 15
  eval_tasks: 1000
grid:
  steps: [125, 250, 500, 1000, 2000]
  eval_shots: [1, 5]
seeds: 1
