defaults: [auto, _self_]
layout: table
