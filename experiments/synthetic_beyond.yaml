# Not in the paper: methods that are not told the ranks, beside mlmtl-nc, which is.
# The data and our choices are those of `synthetic`, whose comments give the reasons.
name: synthetic_beyond
title: Synthetic data, without being told the ranks
note: Only mlmtl-nc is told the true ranks.
seed: 0
trials: 10
sizes: [10, 20, 50]  # training rows a task, m

data:
  kind: synthetic
  dims: [10, 10, 10]
  ranks: 3
  noise: 0.1            # a standard deviation
  signal_variance: 0.4
  valid_rows: 50        # for each task
  test_rows: 100        # for each task

# There is no top-level `ranks`, so only the entry that states them knows them.
methods:
  - mlmtl-c
  - {name: mlmtl-nc, ranks: 3}
  - {name: effects, in_figure: false}  # adds one deviation for each level, so it cannot express this data
  - bayes
  - auto

quick:
  trials: 1
  sizes: [10]

figure:
  reference: 0.01  # the variance of the noise

claims:
  - says: A method that must find the ranks itself can come within 5% of mlmtl-nc at the true ranks. (Checked as bayes.)
    order: [bayes, mlmtl-nc]
    slack: 0.05
