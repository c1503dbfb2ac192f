# Adapters on a sentence encoder. `clinc150.jsonl` has the labels TOPIC/INTENT, and `banking77` its authors' two files.
name: adapters-intents
trial:
  protocol: domains
  domains: [{name: banking77, split: [40, 17, 20]}, {name: clinc150, split: [80, 30, 40], slices: 2}]
  backbone: {name: pretrained, model: sentence-transformers/all-MiniLM-L6-v2, lora: 8}
  learner: {name: r2d2, ridge: 1, scale: 30}  # Protonet has no scale for features of unit length
  heads: none
  ways: 10
  eval_ways: 15
  shots: 1
  queries: 2
  meta_batch: 1
  steps: 30
  eval_tasks: 20
  score_every: 3
  precision: bf16
grid:
  method:
    - untrained
    - sequential
    - {name: er, replay_tasks: 1}
    - {name: block-lr, offset: 0}
    - merge
    - independent
search:
  sampler: grid
  final_seeds: [10, 11, 12, 13, 14]
  space:
    lr: [3e-4, 1e-3, 3e-3]
baseline: {method: sequential}
