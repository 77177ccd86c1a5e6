# Figure 4 of Romera-Paredes et al. (2013): 138 consumers × 3 aspects (overall, food, service),
# from 44 attributes of the restaurant and a constant. As in the paper, the rows are drawn for each task.
#
# The paper leaves these open:
#   - the values of m. Here m counts all training rows, of 3483. From m = 414, every task has one;
#   - the validation and test sizes. Here each takes a fifth of every task's rows, and at least one;
#   - the scale of the features. Here they are left as they are, which suits the paper's methods best: the
#     large latitude and longitude serve each task as an intercept that is hardly penalised;
#   - the scale of the scores. Here they are -1, 0 and 1, as in the MATLAB file in circulation.
#
# Every method searches its own settings on the same validation rows. For the paper's methods that search is
# finer than the paper's powers of ten; `--set 'penalty=[1e-3,1e-2,1e-1,1,10,100,1e3,1e4,1e5,1e6]'` uses those.
name: restaurant
title: Restaurant & Consumer, split by row
note: >-
  With this split, which is the paper's, a test rating often comes from the same visit as a training rating.
  See restaurant_by_visit for the split without that leak.
seed: 0
trials: 20
sizes: [250, 750, 1500, 2250]
data: {kind: restaurant, split: row}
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
  - says: On the restaurant ratings, from m = 750, both multilinear methods beat the paper's other six.
    source: &paper Romera-Paredes et al. (2013)
    order: &multilinear_first [[mlmtl-c, mlmtl-nc], [rr, mtl-c, mtl-nc, grr, gmtl-c, gmtl-nc]]
    headline: true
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
    order: [mlmtl-nc, task-mean]
    from_size: 750
  - says: On the restaurant ratings, from m = 750, mlmtl-nc beats every baseline that the paper did not try.
    order: [mlmtl-nc, [mean, task-mean, pooled, boosting]]
    from_size: 750
    headline: true
  - says: With 750 training rows, auto is not significantly behind mlmtl-nc with 1,500.
    not_behind: [auto, mlmtl-nc]
    at: {auto: 750, mlmtl-nc: 1500}
