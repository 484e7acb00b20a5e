backbone: mobilenetv2_100
