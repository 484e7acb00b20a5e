rule: max_vote
cut: 0.5
regions: one
smallest: 0.0
fit: []
