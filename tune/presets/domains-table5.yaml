# Table 5: the number of blocks in block-lr
name: domains-table5
trial:
  protocol: domains
  domains: [miniimagenet, cifar-fs, omniglot, aircraft, cub]
  learner: protonet
  method: block-lr
grid:
  shots: [1, 5]
  method.blocks: [2, 4, 8]
seeds: 3
