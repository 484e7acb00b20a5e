backbone: nasnet_mobile
pretrained: false  # it has no published weights for this implementation
