name: softcam
