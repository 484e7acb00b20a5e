# For small findings, or small images.
defaults: [default, _self_]
stride: 8
