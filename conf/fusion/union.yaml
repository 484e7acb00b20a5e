defaults: [default, _self_]
rule: union
fit: [cut, regions, adjustment]
