# Table 1 of Romera-Paredes et al. (2013): seconds for one fit as the tensor grows.
#
#   mlmtl timing --dims 20 30 40    # or: mlmtl run timing
#
# Fits run one at a time on one thread, after a warm-up. The clock covers the reduction of the rows and the
# solver, at its default tolerance; it leaves out drawing the data, tuning and scoring. Nothing is reused.
# "Our choice" marks what the paper leaves open.
name: timing
title: Seconds for one fit (Table 1 of the 2013 paper)
seed: 0
trials: 5    # timed fits, of which the median is reported; our choice
sizes: [20]  # training rows a task; our choice

data:  # as in `synthetic`, whose comments give the reasons
  kind: synthetic
  dims: [20, 20, 20]  # sets only the number of modes; timing.dims gives their size
  ranks: 3
  noise: 0.1
  signal_variance: 0.4

# Our choice: one fit at a fixed penalty, γ = 30 for the convex methods and α = 0.1 for the others.
methods:
  - {name: rr, penalty: 30}
  - {name: mtl-c, penalty: 30}
  - {name: mtl-nc, penalty: 0.1}
  - {name: mlmtl-c, penalty: 30}
  - {name: mlmtl-nc, penalty: 0.1}
ranks: 3

timing:
  dims: [20, 30, 40]  # P, for tensors of P × P × P
  # From Table 1: other hardware, other code, and an unstated number of rows.
  paper_seconds:
    rr: {20: 0.0163, 30: 0.0641, 40: 0.1541}
    mtl-c: {20: 0.2464, 30: 0.8751, 40: 2.4255}
    mtl-nc: {20: 0.4388, 30: 0.7801, 40: 1.2973}
    mlmtl-c: {20: 4.5105, 30: 21.1303, 40: 133.5753}
    mlmtl-nc: {20: 19.3252, 30: 30.6920, 40: 53.2175}

claims:
  - says: Both multilinear methods take longer than the others.
    source: &paper Romera-Paredes et al. (2013)
    order: [[rr, mtl-c, mtl-nc], [mlmtl-c, mlmtl-nc]]
  - says: mlmtl-nc scales better than mlmtl-c as the tensor grows.
    source: *paper
    growth: [mlmtl-nc, mlmtl-c]
