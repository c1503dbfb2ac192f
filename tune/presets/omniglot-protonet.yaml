# Protonet on Omniglot as Snell et al. (2017) trained it. They report 98.8 and 99.7
# Departures from their code:
#   - 1,028 characters are trained on. They also train on our validation characters, 1,200 in all.
#   - Pixels are black on white, in three equal channels, and resized bilinearly with antialiasing.
#     Theirs are white on black, in one channel, and resized by the nearest neighbour.
#   - Batch norm takes support and queries apart, and theirs as one batch.
#   - There is no early stopping.
name: omniglot-protonet
trial:
  protocol: domains
  domains: [omniglot]
  learner: protonet
  image_size: 28
  trunk_norm: shared_bn
  heads: none
  ways: 60
  queries: 5
  meta_batch: 1
  steps: 8000
  schedule: cosine  # its rates add up to those of the authors, who halve theirs every 2000 steps
  eval_ways: 5
  eval_queries: 15
  eval_tasks: 1000
grid:
  shots: [1, 5]
seeds: 3
