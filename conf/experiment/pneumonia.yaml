# @package _global_
name: pneumonia
members: [densenet121, inception_resnet_v2, legacy_xception]
data:
  root: data/rsna
  download: rsna
  findings: [pneumonia]
