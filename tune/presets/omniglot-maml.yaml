# MAML on Omniglot at the settings of Finn et al. (2017), 5 ways and 1 shot. They report 98.7
name: omniglot-maml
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
  steps: 60000
  eval_tasks: 1000
seeds: 3
