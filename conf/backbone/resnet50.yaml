backbone: resnet50
