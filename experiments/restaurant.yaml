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
  With this split, which is the paper's, a test rating often comes from the same visit as a training rating.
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

claims:
  - says: From m = 750, both multilinear methods beat the other six.
    source: &paper Romera-Paredes et al. (2013)
    order: &multilinear_first [[mlmtl-c, mlmtl-nc], [rr, mtl-c, mtl-nc, grr, gmtl-c, gmtl-nc]]
    from_size: 750
  - says: Each of those leads has p < 0.01.
    source: *paper
    order: *multilinear_first
    from_size: 750
    p: 0.01
  - says: From m = 750, mlmtl-nc beats mlmtl-c with p < 0.025. (The text does not say which of them leads.)
    source: *paper
    order: [mlmtl-nc, mlmtl-c]
    from_size: 750
    p: 0.025
  - says: From m = 750, mlmtl-nc beats the shrunk task means, which use no features.
    source: our question
    order: [mlmtl-nc, task-mean]
    from_size: 750
  - says: auto with 750 rows is no worse than mlmtl-nc with 1500.
    source: our aim
    order: [auto, mlmtl-nc]
    at: {auto: 750, mlmtl-nc: 1500}
  - says: At m = 2000, auto has an error of at most 0.31.
    source: our aim
    value: auto
    sizes: 2000
    at_most: 0.31
