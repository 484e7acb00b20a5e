backbone: inception_v3
