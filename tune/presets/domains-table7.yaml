# Table 7: Protonet and ANIL against the baselines, 1 shot
name: domains-table7
trial:
  protocol: domains
  domains: [miniimagenet, cifar-fs, omniglot, aircraft, cub]
  shots: 1
variants:
  protonet:
    learner: protonet
    grid:
      method: [sequential, ewc, hat, ucb, agem, er, mer, block-lr, joint]
  anil:
    learner: anil
    grid:
      method: [sequential, ewc, hat, ucb, agem, er, mer, block-lr]
  anil-joint:
    learner: anil
    steps: {times: 0.5}  # the paper's 20,000 steps in all, to Protonet's 40,000
    grid:
      method: [joint]
seeds: 3
search:  # the paper's strengths for ewc, chosen on validation classes
  sampler: grid
  space:
    method.strength: [5, 10, 50, 100, 500, 1000, 5000]
