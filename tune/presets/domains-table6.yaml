# Table 6: the size of the memory
name: domains-table6
trial:
  protocol: domains
  domains: [miniimagenet, cifar-fs, omniglot, aircraft, cub]
  learner: protonet
grid:
  shots: [1, 5]
  method.memory_tasks: [1, 6]
  method: [agem, er, mer, block-lr]
seeds: 3
