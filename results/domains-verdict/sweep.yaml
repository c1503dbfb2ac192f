# Each method at its best point of tuning.csv, on seeds and orders that played no part in choosing it
name: domains-verdict
trial:
  protocol: domains
  image_size: 32
  depth: 3
  filters: 32
  queries: 5
  meta_batch: 1
  steps: 100
  eval_tasks: 200
  score_every: 5
grid:
  domains:
    - [gtsrb, omniglot, cub, cifar-fs, tiny-imagenet]
    - [omniglot, tiny-imagenet, gtsrb, cub, cifar-fs]
variants:
  sequential: {method: sequential, lr: 3e-4}
  frozen-trunk: {method: frozen-trunk}
  constant-rate: {method: {name: constant-rate, rate: 2e-4}}
  independent: {method: independent}
  joint-equal: {method: joint-equal}
  block-lr: {method: {name: block-lr, offset: 0}}
  er: {method: er}
  anchored-er: {method: anchored-er}
seeds: [100, 101, 102, 103, 104, 105, 106, 107, 108, 109]
baseline: {method: block-lr}
margin: 1
primary:
  - {method: block-lr, against: {method: frozen-trunk}}
  - {method: block-lr, against: {method: constant-rate}}
  - {method: block-lr, against: {method: independent}}
  - {method: block-lr, against: {method: joint-equal}}
  - {method: anchored-er}
  - {method: anchored-er, against: {method: er}}
  - {method: anchored-er, against: {method: independent}}
  - {method: anchored-er, against: {method: joint-equal}}
