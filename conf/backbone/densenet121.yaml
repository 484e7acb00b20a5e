backbone: densenet121
