backbone: alexnet
learning_rate: 1.0e-4  # it has no batch norm
