# Which parts of block-lr matter?
name: domains-ablations
trial:
  protocol: domains
  domains: [tiny-imagenet, cifar-fs, omniglot, gtsrb, cub]
  image_size: 32
  depth: 3
  filters: 32
  queries: 5
  meta_batch: 1
  steps: 100  # half of domains-methods
  method: block-lr
variants:
  default: {}
  blocks:
    grid: {method.blocks: [2, 4, 8], method.offset: [0, 2]}
  memory:
    grid: {method: [block-lr, er], method.memory_tasks: [1, 6]}
  inter-domain:
    grid: {method.inter_weight: [0, 1e-4, 1]}
  recalibration:
    grid: {method.memory_bn_update: [own_domain, none]}
  control: {method: constant-rate}
  orders:
    grid:
      method: [sequential, frozen-trunk, block-lr]
      domains:
        - [tiny-imagenet, cifar-fs, omniglot, gtsrb, cub]
        - [cifar-fs, tiny-imagenet, gtsrb, cub, omniglot]
        - [omniglot, gtsrb, cub, cifar-fs, tiny-imagenet]
seeds: 3
baseline: {variant: default}
