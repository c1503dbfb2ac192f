# Does meta-training on longer sequences slow forgetting?
name: omniglot-length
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
  random: {init: random}
  both:
    grid: {length: [1, 5, 10]}
  final:
    objective: final
    grid: {length: [5]}
seeds: 3
baseline: {variant: random}
