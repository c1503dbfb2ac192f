# OML (Javed and White, 2019) on 600 Omniglot classes. Its authors' code reaches 55 in these 20,000 steps
# That figure is from a run by Numenta. The authors advise 700,000 steps.
# Departures from their code:
#   - 763 characters are trained on. They use 963, and draw their sequences from half of those.
#   - The outer loss has only the sequence's queries. Theirs adds five images of any training class.
#   - The head has a row for each class so far, which starts at zero. Theirs keeps 1,000 meta-learned rows,
#     and draws a class's row afresh when it is met.
#   - Scoring learns by SGD, at a rate chosen on 201 validation classes. They use Adam, and choose on test classes.
#   - Pixels are in three equal channels, and theirs in one.
name: oml
trial:
  protocol: tasks
  dataset: omniglot-lake
  labels: growing
  backbone: oml
  image_size: 84
  inner: {name: sgd, adapt: head, batch: 1}
  inner_steps: 1
  inner_lr: 0.03
  meta_gradient: second
  objective: final
  length: 3
  ways: 1
  shots: 5
  queries: 5
  meta_batch: 1
  lr: 0.0001
  steps: 20000
  eval_length: 600
  eval_shots: 15
  eval_runs: 50
  score_every: 50
seeds: 3
search:  # a seed's points share their meta-training
  sampler: grid
  space:
    eval_lr_scale: [3, 1, 0.3, 0.1, 0.03, 0.01, 0.003]
