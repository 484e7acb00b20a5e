defaults:
  - _self_
  - data: auto
  - backbone: null  # one network instead of `members`, as in a sweep
  - cam: softcam
  - fusion: default
  - method: default
  - trainer: default
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: run
output_dir: null  # null: a new folder under outputs/
seed: 0

# Each is a timm name, or {backbone: NAME} with any of size, pretrained, weights, epochs,
# learning_rate and freeze_to_stride.
members: [densenet169, densenet121, inception_resnet_v2]
size: null  # null: each network's own
pretrained: true
weights: {}  # +weights.NAME=FILE loads that member's starting weights from a file

# What +profile=cpu takes; an experiment may need less.
cpu:
  size: 224
  epochs: 6

training:
  epochs: 10
  patience: 4  # epochs without a better validation AUROC
  batch_size: 32
  learning_rate: 5.0e-4
  head_learning_rate: 5.0e-3
  weight_decay: 0.01
  freeze_to_stride: null  # 4 leaves the stem and first stage as they are, which saves a third of the time
  workers: null  # null: none on a CPU, up to 8 for each GPU
  augment:
    mirror: true
    rotate: 10  # degrees
    scale: 0.15
    shift: 0.07
    brightness: 0.1
    contrast: 0.2

scoring:
  compare: []  # further map methods to keep for `ecam summarise`
  slow_images: 50  # how many test images the slow ones among them see
  pictures: 1000  # the most test images that get a picture
  meaningless: false

# ecam makes the run's folder itself, so that no run can overwrite another.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_dir}/.hydra
    subdir: .
