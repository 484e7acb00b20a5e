stride: 16  # null keeps each network whole
pooling: top  # average, top or pcam
top_share: 0.1
mirror: true  # average the answers for the image and its mirror image
