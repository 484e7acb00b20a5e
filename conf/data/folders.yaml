defaults: [auto, _self_]
layout: folders
