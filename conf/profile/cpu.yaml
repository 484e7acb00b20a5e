# @package _global_
members: [resnet18, mobilenetv2_100, densenet121]
size: 160
training:
  epochs: 3
  freeze_to_stride: 4
