# @package _global_
name: cardiomegaly
members: [densenet169, densenet121, inception_resnet_v2]
cpu:
  members: [mobilenetv3_large_100, mobilenetv2_100, efficientnet_b0]
  size: 160
  epochs: 3
  freeze_to_stride: null
data:
  root: data/nih
  download: nih
  findings: [cardiomegaly]
# A large heart is a matter of the whole chest's shape and of which side is which, not of local texture.
method:
  mirror: false
  start_logit: 0.0
  swap_tiles: 0.0
  second_swap_tiles: 0.5  # once masks say where the heart is, tiles tie the map to its borders
  prior: 3.0
training:
  head_learning_rate: 1.0e-3
  augment:
    mirror: false
    shift: 0.15
