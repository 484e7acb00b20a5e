backbone: densenet169
