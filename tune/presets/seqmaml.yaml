# The first paper's benchmark under first-order, second-order and Reptile meta-gradients
# The paper defines SeqMAML and runs only its first-order form, so the other two have no published figure.
name: seqmaml
trial:
  protocol: tasks
  dataset: omniglot
  length: 10
grid:
  meta_gradient: [first, second, reptile]  # SeqFOMAML, SeqMAML and Reptile
baseline: {meta_gradient: first}
seeds: 3
