defaults:
  - override /cam@_global_.cam: gradcampp
  - override /fusion@_global_.fusion: paper

stride: null
pooling: average
mirror: false
