defaults: [default, _self_]
rule: majority
fit: [cut, regions, adjustment]
