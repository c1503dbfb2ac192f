# Every method with Protonet, and the main ones with ANIL, on one network
name: domains-methods
trial:
  protocol: domains
  domains: [tiny-imagenet, cifar-fs, omniglot, gtsrb, cub]
  image_size: 32
  depth: 3
  filters: 32
  queries: 5
  meta_batch: 1
  steps: 200
variants:
  protonet:
    learner: protonet
    grid:
      method: [sequential, ewc, hat, ucb, agem, er, mer, block-lr, frozen-trunk, constant-rate, fixfirst, joint]
  anil:
    learner: anil
    inner_lr: 0.1  # the paper's 0.01 is for 1,200 features, and this network has 128
    grid:
      method: [sequential, er, block-lr, frozen-trunk, constant-rate]
seeds: 3
baseline: {method: sequential}
search:
  sampler: grid
  space:
    method.strength: [5, 50, 500, 5000]
