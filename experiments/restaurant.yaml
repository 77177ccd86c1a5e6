# Figure 4 of Romera-Paredes et al. (2013): 138 consumers × 3 aspects (overall, food, service),
# from 44 attributes of the restaurant and a constant, neither centred nor scaled.
#
# The paper leaves these open:
#   - the values of m. Here m counts all training rows, of 3483, drawn evenly from all rows;
#   - the validation and test sizes. Here each takes half of the other rows;
#   - the scale of the scores. Here they are -1, 0 and 1, as in the MATLAB file in circulation.
name: restaurant
title: Restaurant & Consumer, split by row
note: >-
  Split by row, as in the paper, so a test rating often comes from the same visit as a training rating.
  See restaurant_by_visit for the split without that leak.
seed: 0
trials: 20
sizes: [250, 750, 1500, 2000, 2250]
data: {kind: restaurant, split: row}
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
