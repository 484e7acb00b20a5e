# @package _global_
name: covid
members: [densenet121, inception_resnet_v2, legacy_xception]
data:
  root: data/covid
  download: covid
  findings: [covid]
