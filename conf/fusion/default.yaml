rule: mean
cut: 0.35
regions: each  # or one: a single box in all
smallest: 0.15  # drop regions with less than this share of the largest one's area
fit: [cut, rule, regions, adjustment]  # on validation boxes, where there are any
