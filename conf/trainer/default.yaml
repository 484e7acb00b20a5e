# Arguments of Lightning's Trainer; add others as +trainer.NAME=VALUE.
accelerator: auto  # a CUDA GPU if there is one
devices: 1
num_nodes: 1
precision: auto  # mixed, where the device has instructions for it
log_every_n_steps: 10
