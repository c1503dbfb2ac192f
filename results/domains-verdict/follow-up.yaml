# Planned after sweep.yaml had run, on its seeds and orders. 314 steps give the controls anchored-er's image passes.
name: domains-verdict-follow-up
trial:
  protocol: domains
  image_size: 32
  depth: 3
  filters: 32
  queries: 5
  meta_batch: 1
  steps: 100
  eval_tasks: 200
  score_every: 5
grid:
  domains:
    - [gtsrb, omniglot, cub, cifar-fs, tiny-imagenet]
    - [omniglot, tiny-imagenet, gtsrb, cub, cifar-fs]
variants:
  independent: {method: independent, steps: 314}
  joint-equal: {method: joint-equal, steps: 314}
  no-anchor: {method: {name: anchored-er, anchor_weight: 0}}
seeds: [100, 101, 102, 103, 104, 105, 106, 107, 108, 109]
