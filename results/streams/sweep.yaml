# What survives as a method is told less? No setting is tuned here, so no validation classes are scored.
name: streams
trial:
  protocol: domains
  domains:
    - {name: tiny-imagenet, val: false, slice: 1/2}
    - {name: omniglot, val: false, slice: 1/3}
    - {name: cub, val: false, slice: 1/2}
    - {name: cifar-fs, val: false, slice: 1/2}
    - {name: gtsrb, val: false}
    - {name: omniglot, val: false, slice: 2/3}
    - {name: tiny-imagenet, val: false, slice: 2/2}
    - {name: cub, val: false, slice: 2/2}
    - {name: omniglot, val: false, slice: 3/3}
    - {name: cifar-fs, val: false, slice: 2/2}
  domain_steps: {tiny-imagenet: 100, cifar-fs: 80, gtsrb: 60, omniglot: 40, cub: 20}
  image_size: 20
  depth: 2
  filters: 32
  queries: 3
  meta_batch: 1
  bn_eval: support
  eval_tasks: 100
  eval_queries: 5
  score_every: 10
  method.replay_tasks: 1
  method.offset: 0
  method.rounds: 2
  method.beta: 0.3
variants:
  told:
    method.memory_tasks: 2
    grid: {method: [sequential, independent, er, agem, der, mer, block-lr]}
  fixed-memory:
    method.memory_size: 9
    grid: {method: [sequential, independent, er, agem, der, mer, block-lr], test_domain: [known, hidden]}
  hidden:
    method.memory_size: 9
    boundaries: hidden
    grid: {method: [sequential, er, agem, der, mer, block-lr]}
seeds: 6
baseline: {method: sequential}
