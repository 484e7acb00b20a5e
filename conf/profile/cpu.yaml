# @package _global_
# An experiment may set cpu.third and cpu.freeze_to_stride.
members:
  - resnet18
  - mobilenetv2_100
  - '${oc.select:cpu.third,{backbone: resnet50, freeze_to_stride: 8}}'
size: ${cpu.size}
training:
  epochs: ${cpu.epochs}
  learning_rate: 1.0e-3
  freeze_to_stride: ${oc.select:cpu.freeze_to_stride,4}
