# Three points for each row of sweep.yaml, at a quarter of its steps. They are chosen by val_acc alone
name: omniglot-inner-tuning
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
  steps: 150
  eval_length: 30
  eval_runs: 5
variants:
  seqmaml: {meta_gradient: second, grid: {inner_lr: [0.01, 0.02, 0.04]}}
  seqfomaml: {grid: {inner_lr: [0.01, 0.02, 0.04]}}
  reptile: {meta_gradient: reptile, grid: {lr: [5e-4, 2e-3, 8e-3]}}
  learned-rates: {inner.rates: learned, grid: {inner_lr: [0.01, 0.02, 0.04]}}
  ewc: {grid: {inner.ewc: [10, 100, 1000]}}
  ridge: {inner: ridge, grid: {inner.ridge: [50, 500, 5000]}}
  prototypes: {inner: prototypes, grid: {lr: [2e-3, 6e-3, 2e-2]}}
seeds: [10]
