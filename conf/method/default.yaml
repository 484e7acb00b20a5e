members:  # of +experiment=custom and +profile=cpu
  - frozen
  - resnet18
  - {backbone: convnext_tiny.in12k_ft_in1k, learning_rate: 3.0e-4, least_epoch_images: 0, least_images: 200}
stride: 16  # null keeps each network whole
pooling: pcam  # or average, or top: the mean of the highest `top_share` of positions
top_share: 0.1
mirror: false  # true averages the answers for the image and its mirror image
start_logit: -3.0  # every position starts at "nothing here", and training raises only those that show the finding
late_bonus: 0.05  # of AUROC, spread over the epochs: maps still improve once AUROC only wavers
swap_tiles: 0.5  # the share of batches whose images exchange tiles

# Only for a run without the frozen encoder, whose members draw their own masks.
second_round: 0.5  # this share of the epochs again, on those masks as well; 0 for none
second_swap_tiles: ${.swap_tiles}
prior: 0.5  # how strongly the masks lean to where the finding usually is: a power of its mean map
