# The restaurant experiment with all three ratings of a visit on one side of the split, so that it
# measures the prediction of a visit that has not happened. The 2013 paper has no such experiment.
#
# m counts all training rows: m/3 visits, the last cut short if need be. Validation and testing each
# take half of the other visits. Everything else is as in restaurant.yaml.
name: restaurant_by_visit
title: Restaurant & Consumer, split by visit
note: No test rating shares a visit with a training or validation rating.
seed: 0
trials: 20
sizes: [250, 750, 1500, 2000, 2250]
data: {kind: restaurant, split: visit}
ranks: 10  # min(10, p), since a rank is cut to its mode's size
penalty: [1e-3, 1e-2, 1e-1, 1, 10, 100, 1e3, 1e4, 1e5, 1e6]  # the paper's grid, for its eight methods
methods:
  - rr
  - mtl-c
  - mtl-nc
  - grr  # the grouped methods pool the consumers
  - gmtl-c
  - gmtl-nc
  - mlmtl-c
  - mlmtl-nc
  # Baselines, and our methods. They search their own settings on the same validation rows.
  - mean
  - task-mean
  - pooled
  - boosting
  - effects
  - bayes
  - auto
quick:
  sizes: [250]
  ranks: 3
  penalty: [10, 100]

claims:
  - says: Without the leak, both multilinear methods still beat the paper's other six from m = 750.
    source: our question
    order: [[mlmtl-c, mlmtl-nc], [rr, mtl-c, mtl-nc, grr, gmtl-c, gmtl-nc]]
    from_size: 750
  - says: auto is no more than 1% behind any baseline.
    source: our aim
    order: [auto, [mean, task-mean, pooled, boosting]]
    slack: 0.01
