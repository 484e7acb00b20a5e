backbone: efficientnet_b1
