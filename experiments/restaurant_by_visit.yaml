# The restaurant experiment with all three ratings of a visit on one side of the split, so that it
# measures the prediction of a visit that has not happened. The 2013 paper has no such experiment.
#
# m counts all training rows: m/3 visits, the last cut short if need be. Validation and testing each
# take a fifth of every consumer's visits. Everything else is as in restaurant.yaml.
name: restaurant_by_visit
title: Restaurant & Consumer, split by visit
note: No test rating shares a visit with a training or validation rating.
seed: 0
trials: 20
sizes: [250, 750, 1500, 2250]
data: {kind: restaurant, split: visit}
ranks: 10  # min(10, p), since a rank is cut to its mode's size
methods:
  - rr
  - mtl-c
  - mtl-nc
  - grr  # the grouped methods pool the consumers
  - gmtl-c
  - gmtl-nc
  - mlmtl-c
  - mlmtl-nc
  # Baselines, and our methods.
  - mean
  - task-mean
  - pooled
  - boosting
  - effects
  - auto
quick:
  sizes: [250]
  ranks: 3
  penalty: [10, 100]

claims:
  - says: When no test rating shares a visit with a training rating, both multilinear methods still beat the paper's other six from m = 750.
    order: [[mlmtl-c, mlmtl-nc], [rr, mtl-c, mtl-nc, grr, gmtl-c, gmtl-nc]]
    from_size: 750
    headline: true
  - says: For a new visit, mlmtl-nc beats the shrunk task means, which use no features.
    order: [mlmtl-nc, task-mean]
    from_size: 750
