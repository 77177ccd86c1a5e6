# Figure 3 of Romera-Paredes et al. (2013): how much mlmtl-nc loses when it is given the wrong ranks.
# The data and our choices are those of `synthetic`, whose comments give the reasons.
name: synthetic_ranks
title: Synthetic data, with wrong ranks (Figure 3 of the 2013 paper)
seed: 0
trials: 20
sizes: [10, 20, 30, 40, 50, 60, 80, 100]  # training rows a task, m; our choice

data:
  kind: synthetic
  dims: [10, 10, 10]
  ranks: 3
  noise: 0.1            # read as a standard deviation; our choice
  signal_variance: 0.4  # our choice
  valid_rows: 50        # for each task; our choice
  test_rows: 100        # for each task; our choice

# A label tells several uses of one method apart. Ranks 1 and 2 are far worse than the rest, so they appear
# only in the table, as they do in the paper's footnote. Our choice: the overestimates are 4 and 5.
methods:
  - mlmtl-c
  - {name: mlmtl-nc, label: mlmtl-nc rank 1, ranks: 1, in_figure: false}
  - {name: mlmtl-nc, label: mlmtl-nc rank 2, ranks: 2, in_figure: false}
  - {name: mlmtl-nc, label: mlmtl-nc rank 3, ranks: 3}
  - {name: mlmtl-nc, label: mlmtl-nc rank 4, ranks: 4}
  - {name: mlmtl-nc, label: mlmtl-nc rank 5, ranks: 5}

penalty: [1e-3, 1e-2, 1e-1, 1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6]

figure:
  zoom: 4
  reference: 0.01  # the variance of the noise

claims:
  - says: The true ranks are the best.
    source: &paper Romera-Paredes et al. (2013)
    order: [mlmtl-nc rank 3, [mlmtl-nc rank 4, mlmtl-nc rank 5]]
  - says: Overestimated ranks perform quite similarly (which we take to mean within 10%).
    source: *paper
    order: [[mlmtl-nc rank 4, mlmtl-nc rank 5], mlmtl-nc rank 3]
    slack: 0.1
  - says: With the true or overestimated ranks, mlmtl-nc beats mlmtl-c.
    source: *paper
    order: [[mlmtl-nc rank 3, mlmtl-nc rank 4, mlmtl-nc rank 5], mlmtl-c]
  - says: >-
      Rank 2 has an error around 0.08 (we allow 25% either way). Our signal variance was chosen to suit this
      footnote, so this is no independent check.
    source: *paper
    value: mlmtl-nc rank 2
    at_least: 0.06
    at_most: 0.1
  - says: Rank 1 has an error above 0.16. The same caution applies.
    source: *paper
    value: mlmtl-nc rank 1
    at_least: 0.16
