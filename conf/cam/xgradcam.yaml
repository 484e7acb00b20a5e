name: xgradcam
