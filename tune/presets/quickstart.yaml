# Both protocols on generated data, with no download
name: quickstart
trial:
  image_size: 16
  depth: 3
  filters: 16
  shots: 5
  queries: 5
  meta_batch: 1
variants:
  tasks:
    protocol: tasks
    dataset: synthetic-glyphs
    steps: 100
    lr: 5e-3
    inner_steps: 3
    inner_lr: 0.1
    eval_length: 10
    eval_runs: 6
    grid:
      init: [random, meta]
      length: [1, 4]
  domains:
    protocol: domains
    domains: [synthetic-shapes, synthetic-textures, synthetic-colours]
    steps: 40
    lr: 2e-3
    eval_tasks: 30
    grid:
      method: [sequential, block-lr]
seeds: 2
