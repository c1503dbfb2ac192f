# The first steps of the preset omniglot-maml
name: omniglot-maml-curve
trial:
  protocol: domains
  domains: [omniglot]
  learner: maml
  image_size: 28
  trunk_norm: shared_bn
  heads: none
  shots: 1
  queries: 1
  inner_steps: 1
  inner_lr: 0.4
  meta_batch: 32
  eval_tasks: 1000
grid:
  steps: [125, 250, 500]
seeds: 1
