defaults: [auto, _self_]
layout: covid
