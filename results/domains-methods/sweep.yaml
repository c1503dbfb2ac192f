# Every method with Protonet, on one network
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
  learner: protonet
grid:
  method: [sequential, ewc, hat, ucb, agem, er, mer, block-lr, frozen-trunk, constant-rate, fixfirst, joint]
seeds: 3
baseline: {method: sequential}
search:
  sampler: grid
  space:
    method.strength: [5, 50, 500, 5000]
