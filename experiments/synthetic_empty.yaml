# Not in the paper, though its idea calls for it: how well tasks without rows are predicted, as more and more
# of the grid is empty. The data and our choices are those of `synthetic`, whose comments give the reasons.
#
# An empty task has neither training nor validation rows. Within a trial, the tensor and the test rows are the
# same at every share, and a task that is empty at one share is empty at every larger one.
name: synthetic_empty
title: Synthetic data, with empty tasks
note: >-
  Only mlmtl-nc is told the true ranks. An empty task counts only if each of its levels has rows in another task.
seed: 0
trials: 20
sizes: [20]  # training rows of each task that has any

data:
  kind: synthetic
  dims: [10, 10, 10]
  ranks: 3
  noise: 0.1
  signal_variance: 0.4
  valid_rows: 50
  test_rows: 100

sweep:
  data.empty: [0.1, 0.3, 0.5, 0.6, 0.7, 0.8]

# Each method searches its own penalty.
methods:
  - mlmtl-c
  - {name: mlmtl-nc, ranks: 3}
  - mean
  - bayes
  - auto

breakdown: true
figure:
  metric: mse:new_combination  # the error on the empty tasks alone
  reference: 0.01              # the variance of the noise
  log_y: true
  x_label: Share of the tasks that are empty

quick:
  trials: 1
  sweep:
    data.empty: [0.1, 0.5]

claims:
  - says: Multilinear models can predict tasks without training rows. (Checked against the mean, with up to half of the tasks empty.)
    source: Romera-Paredes et al. (2013)
    order: [[mlmtl-c, mlmtl-nc], mean]
    values: [0.1, 0.3, 0.5]
    headline: true
  - says: On empty tasks, mlmtl-nc beats mlmtl-c.
    order: [mlmtl-nc, mlmtl-c]
  - says: With 70% or more of the tasks empty, mlmtl-nc still beats the mean.
    order: [mlmtl-nc, mean]
    values: [0.7, 0.8]
  - says: With up to half of the tasks empty, auto beats the mean on them, though it is not told the ranks.
    order: [auto, mean]
    values: [0.1, 0.3, 0.5]
  - says: However many tasks are empty, auto is not significantly behind the mean on them.
    not_behind: [auto, mean]
