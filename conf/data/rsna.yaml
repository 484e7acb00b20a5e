defaults: [auto, _self_]
layout: rsna
