# @package _global_
# The paper's twelve networks, one job each. Run it with -m.
defaults:
  - override /method: paper

name: ablation
cpu: {size: 128, epochs: 3}
scoring:
  compare: [cam, gradcam, gradcampp, hirescam, xgradcam, layercam, eigencam, scorecam, ablationcam]
  pictures: 50

hydra:
  sweeper:
    params:
      backbone: >-
        mobilenetv2_100,resnet50,densenet121,densenet169,efficientnet_b1,inception_v3,inception_resnet_v2,
        legacy_xception,vgg16,vgg19,alexnet,nasnet_mobile
