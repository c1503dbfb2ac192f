# Figure 2: the two objectives of SeqFOMAML
name: seqfomaml-fig2
trial:
  protocol: tasks
  dataset: omniglot
  length: 10
grid:
  objective: [both, final]  # the paper's 10b and 10a
seeds: 3
