name: gradcampp
