backbone: vgg16
