# Figure 3: the time constant of forgetting, by meta-training length
name: seqfomaml-fig3
trial:
  protocol: tasks
  dataset: omniglot
grid:
  length: [1, 5, 10, 20, 50]
seeds: 3
