# Figure 1: forgetting over 100 tasks, by meta-training length
name: seqfomaml-fig1
trial:
  protocol: tasks
  dataset: omniglot
grid:
  init: [random, meta]
  length: [1, 5, 10, 20]  # 1 is FOMAML
seeds: 3
