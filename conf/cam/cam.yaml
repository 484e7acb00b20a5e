name: cam
