# Fine-tuning from ImageNet. In this folder, first: hf download timm/resnet18.a1_in1k model.safetensors --local-dir .
name: domains-verdict-pretrained
trial:
  protocol: domains
  domains: [cifar-fs, omniglot, gtsrb]
  backbone: {name: resnet18:ResNet18, weights: model.safetensors}
  image_size: 32
  queries: 5
  meta_batch: 1
  steps: 40
  eval_tasks: 50
  score_every: 3
  lr: 1e-4
variants:
  sequential: {method: sequential}
  frozen-trunk: {method: frozen-trunk}
  constant-rate: {method: {name: constant-rate, rate: 2e-5}}  # rates are a tenth of sweep.yaml's, as lr is
  independent: {method: independent}
  joint-equal: {method: joint-equal}
  block-lr: {method: {name: block-lr, offset: 0, hyper_lr: 1e-5}}
  er: {method: er}
  anchored-er: {method: anchored-er}
seeds: [100, 101, 102, 103, 104, 105, 106, 107, 108, 109]
baseline: {method: sequential}
margin: 1
primary:
  - {method: block-lr}
  - {method: er}
  - {method: anchored-er}
  - {method: anchored-er, against: {method: er}}
  - {method: anchored-er, against: {method: block-lr}}
