defaults: [default, _self_]
rule: mean
fit: [cut, regions, adjustment]
