# How well does a sentence encoder, as it comes, tell all 77 intents of Banking77 apart by the nearest class mean?
# `banking77` is a folder with the authors' train.csv and test.csv, which are pooled.
name: banking77
trial:
  protocol: domains
  domains: [{name: banking77, split: [0, 0, 1]}]
  backbone: {name: pretrained, model: sentence-transformers/all-MiniLM-L6-v2}
  method: untrained
  heads: none
  ways: 77
  eval_tasks: 200
grid:
  shots: [1, 5, 8]
seeds: 1
