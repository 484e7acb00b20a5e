defaults: [default, _self_]
devices: auto  # every GPU of each node; on a CPU, two processes
