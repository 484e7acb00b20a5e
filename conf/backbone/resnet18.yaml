backbone: resnet18
