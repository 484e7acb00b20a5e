# @package _global_
# Small networks from random weights, on the phantoms of `ecam phantoms`. It downloads nothing.
defaults:
  - override /method: fine

name: demo
members: [resnet10t, resnet18, resnet14t]
size: 96
pretrained: false
data:
  root: data/phantoms
method:
  # From random weights, sharper pooling tends to settle on one edge of the lesion.
  pooling: average
  start_logit: 0.0
  swap_tiles: 0.0
training:
  epochs: 4
  batch_size: 16
  learning_rate: 3.0e-3
  head_learning_rate: 1.0e-2
