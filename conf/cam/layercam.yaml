name: layercam
