defaults: [default, _self_]
rule: max_vote
fit: [cut, regions, adjustment]
