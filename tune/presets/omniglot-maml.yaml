# MAML on Omniglot at the settings of Finn et al. (2017), 5 ways and 1 shot. They report 98.7
# Departures from their code:
#   - 1,028 characters are trained on, and the 423 test characters are nearly all of other alphabets.
#     They draw 1,100 at random, so that their test characters share alphabets with those.
#   - Pixels are black on white, in three equal channels, and resized bilinearly with antialiasing.
#     Theirs are white on black, in one channel, and resized by Lanczos.
#   - The network pools. Theirs has strides, other initial weights, and batch norm without a scale.
#   - Every weight adapts. Their batch norm does not.
#   - Scoring takes one inner step, as training does. They take three.
#   - The inner rate is 0.4 on the mean loss. Theirs is 0.4 on the sum over the five ways, which is 2.0 here.
#     On this network, 2.0 learned more slowly in a short run.
# Both score one query a class with those five queries' own statistics.
name: omniglot-maml
trial:
  protocol: domains
  domains: [omniglot]
  learner: maml
  image_size: 28
  trunk_norm: shared_bn
  heads: none
  shots: 1
  queries: 1
  inner_steps: 1
  inner_lr: 0.4
  meta_batch: 32
  steps: 60000
  eval_tasks: 1000
seeds: 3
