# GeMCL and prototypes on 600 Omniglot classes, as in Banayeeanzade et al. (2021). They report 86.8 and 83.7
# Their untrained network gives 36.2.
# Departures from their code:
#   - The rate falls along a cosine from 0.0004. Theirs starts at 0.001 and halves every 2,000 steps,
#     which adds up to the same.
#   - The last weights are scored. They keep the best on validation classes, in the last third of training.
#   - GeMCL meta-learns its prior. They refit it to the training classes before scoring.
#   - A sequence draws its 600 classes from all 659. Theirs are always the first 600.
#   - The initial weights and batch norm's constants are Keras's. They have He's weights and torch's constants.
name: omniglot-600
trial:
  protocol: tasks
  dataset: omniglot-lake
  labels: growing
  image_size: 84
  objective: final
  length: 1
  ways: 20
  shots: 5
  queries: 15
  meta_batch: 1
  lr: 0.0004
  schedule: cosine
  steps: 20000
  eval_length: 600
  eval_ways: 1
  eval_shots: 15
  eval_queries: 5
  eval_runs: 100
  score_every: 50
variants:
  gemcl: {inner: gemcl}
  prototypes: {inner: prototypes}
  untrained: {inner: prototypes, init: random}
seeds: 3
