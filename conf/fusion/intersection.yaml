defaults: [default, _self_]
rule: intersection
fit: [cut, regions, adjustment]
