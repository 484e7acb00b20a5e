name: gradcam
