# The main methods with ANIL
name: domains-methods-anil
trial:
  protocol: domains
  domains: [tiny-imagenet, cifar-fs, omniglot, gtsrb, cub]
  image_size: 32
  depth: 3
  filters: 32
  queries: 5
  meta_batch: 1
  steps: 200
  learner: anil
  inner_lr: 0.1  # the paper's 0.01 is for 1,200 features, and this network has 128
grid:
  method: [sequential, er, block-lr, frozen-trunk, constant-rate]
seeds: 3
baseline: {method: sequential}
