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

# Each is `frozen`, a timm name, or {backbone: NAME} with any of size, pretrained, weights, epochs,
# learning_rate, freeze_to_stride, least_epoch_images and least_images.
members: [densenet169, densenet121, inception_resnet_v2]
size: null  # of the fine-tuned members; null: each network's own
pretrained: true
weights: {}  # +weights.NAME=FILE loads that member's starting weights from a file

# The frozen encoder's heads learn the anatomy and guide the other members. They vote only if `members` has `frozen`.
frozen:
  encoder: vit_small_patch14_dinov2.lvd142m  # a timm name or a Hugging Face repository; null for none
  size: null  # null: 280 if its patches are 14 pixels wide, and otherwise 224
  blocks: null  # whose features are used; null: those a third, half and two thirds of the way through
  memory_gb: 4  # the heads train on as many images as have their features fit in this
regions: {}  # +regions.FINDING=lungs, right_lung, left_lung, upper_lungs, heart, chest or anywhere

# What the decisions must reach on the validation patients: a share, or +sensitivity.FINDING=SHARE.
sensitivity: null
specificity: null

# What +profile=cpu takes; an experiment may need less.
cpu:
  size: 224
  epochs: 5

training:
  epochs: 10
  least_epoch_images: 800  # a member that the frozen encoder guides sees a smaller study several times an epoch
  patience: 4  # epochs without a better validation AUROC
  batch_size: 32
  learning_rate: 5.0e-4
  head_learning_rate: 5.0e-3
  weight_decay: 0.01
  freeze_to_stride: null  # 4 leaves the stem and first stage as they are, which saves a third of the time
  workers: null  # null: none on a CPU, up to 8 for each GPU
  augment:
    mirror: false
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
