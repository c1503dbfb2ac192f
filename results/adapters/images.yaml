# Adapters on an ImageNet ResNet-18. In this folder, first: hf download timm/resnet18.a1_in1k model.safetensors --local-dir .
name: adapters-images
trial:
  protocol: domains
  domains: [omniglot, {name: gtsrb, split: [23, 10, 10]}, cifar-fs]
  backbone: {name: resnet18:ResNet18, weights: model.safetensors, lora: 8}
  heads: none
  image_size: 32
  ways: 10
  shots: 2
  queries: 2
  meta_batch: 1
  steps: 100
  eval_tasks: 50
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
