backbone: alexnet
