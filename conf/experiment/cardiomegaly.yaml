# @package _global_
name: cardiomegaly
members: [densenet169, densenet121, inception_resnet_v2]
data:
  root: data/nih
  download: nih
  findings: [cardiomegaly]
# A large heart is a matter of the whole chest's shape and of which side is which, not of local texture.
cpu_size: 160
method:
  mirror: false
  start_logit: 0.0
  swap_tiles: 0.0
training:
  augment:
    mirror: false
