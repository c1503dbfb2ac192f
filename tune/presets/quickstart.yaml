# Both protocols on generated data, with no download
name: quickstart
trial:
  image_size: 16
  depth: 3
  filters: 16
  shots: 5
  queries: 5
  meta_batch: 1
  lr: 2e-3
  steps: 40
variants:
  tasks:
    protocol: tasks
    dataset: synthetic-glyphs
    inner_steps: 3
    inner_lr: 0.02
    eval_length: 10
    eval_runs: 3
    grid:
      length: [1, 3]
  domains:
    protocol: domains
    domains: [synthetic-shapes, synthetic-textures, synthetic-colours]
    eval_tasks: 30
    grid:
      method: [sequential, block-lr]
seeds: 2
