defaults: [auto, _self_]
layout: nih
