# Does adapting help? Each cell of the protocol in sine.py tunes its own learning rate
trial:
  protocol: sine:Sine
  steps: 200
grid:
  inner_lr: [0, 0.01]
baseline: {inner_lr: 0}
seeds: 1
search:
  space:
    lr: {low: 0.001, high: 0.01, log: true}
  trials: 4
  final_seeds: [1, 2, 3]
