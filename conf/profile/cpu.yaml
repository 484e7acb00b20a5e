# @package _global_
members: [resnet18, mobilenetv2_100, {backbone: resnet50, freeze_to_stride: 8}]
size: ${cpu_size}
training:
  epochs: 6
  learning_rate: 1.0e-3
  freeze_to_stride: 4
