# Table 1's Protonet rows, each on the network of the authors' released code
name: domains-table1-released
trial:
  protocol: domains
  domains: [miniimagenet, cifar-fs, omniglot, aircraft, cub]
  learner: protonet
  shots: 5
variants:  # ewc, er, joint and ANIL have no released code
  no-heads:
    trunk_norm: shared_bn
    heads: shared
    bn_eval: batch
    grid:
      method: [sequential, agem, mer]
  shared-bn:
    trunk_norm: shared_bn
    grid:
      method: [hat]
  shared-bn-narrow:
    trunk_norm: shared_bn
    filters: {times: 0.625}  # 40, to the others' 64
    grid:
      method: [ucb]
  default:
    grid:
      method: [block-lr]
seeds: 3
