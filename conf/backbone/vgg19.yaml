backbone: vgg19
