# Table 3: Protonet against the baselines, Omniglot first
name: domains-table3
trial:
  protocol: domains
  domains: [omniglot, aircraft, cub, cifar-fs, miniimagenet]
  learner: protonet
grid:
  shots: [1, 5]
  method: [sequential, ewc, hat, ucb, agem, er, mer, fixfirst, block-lr, joint]
seeds: 3
search:  # the paper's strengths for ewc, chosen on validation classes
  sampler: grid
  space:
    method.strength: [5, 10, 50, 100, 500, 1000, 5000]
