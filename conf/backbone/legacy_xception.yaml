backbone: legacy_xception
