# @package _global_
# Small networks from random weights, on the phantoms of `ecam phantoms`. It downloads nothing.
name: demo
members: [resnet10t, resnet18, regnetx_002]
size: 128
pretrained: false
data:
  root: data/phantoms
training:
  epochs: 6
  batch_size: 16
  learning_rate: 3.0e-3
  head_learning_rate: 1.0e-2
