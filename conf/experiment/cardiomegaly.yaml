# @package _global_
name: cardiomegaly
members: [densenet169, densenet121, inception_resnet_v2]
data:
  root: data/nih
  download: nih
  findings: [cardiomegaly]
