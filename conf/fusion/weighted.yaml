defaults: [default, _self_]
rule: weighted
fit: [cut, regions, adjustment]
