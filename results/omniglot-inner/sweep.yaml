# Meta-gradients and inner learners, to set beside SeqFOMAML with L = 10 in ../omniglot-length. tuning.yaml chose their settings
name: omniglot-inner
trial:
  protocol: tasks
  dataset: omniglot
  image_size: 16
  depth: 3
  filters: 32
  shots: 5
  queries: 5
  inner_steps: 3
  inner_lr: 0.02
  meta_batch: 2
  lr: 2e-3
  steps: 600
  eval_length: 30
variants:
  seqmaml: {meta_gradient: second}
  ewc: {inner.ewc: 100}
  learned-rates: {inner.rates: learned, inner_lr: 0.01}
  reptile: {meta_gradient: reptile, lr: 5e-4}
  ridge: {inner: ridge}
  prototypes: {inner: prototypes, lr: 6e-3}
seeds: 3
