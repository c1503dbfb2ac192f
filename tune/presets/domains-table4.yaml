# Table 4: block-lr with and without the inter-domain loss
name: domains-table4
trial:
  protocol: domains
  domains: [miniimagenet, cifar-fs, omniglot, aircraft, cub]
  method: block-lr
grid:
  learner: [protonet, anil]
  shots: [1, 5]
  method.inter_weight: [1e-4, 0]  # the paper's intra+inter, and intra
seeds: 3
