# Figure 2 of Romera-Paredes et al. (2013): five methods on tasks whose weights form a low-rank tensor.
#
#   mlmtl run synthetic                  # writes results/synthetic/
#   mlmtl spec synthetic -o mine.yaml    # a copy to edit; docs/specs.md lists every key
#
# "Our choice" marks what the paper leaves open.
name: synthetic
title: Synthetic data (Figure 2 of the 2013 paper)
seed: 0
trials: 20  # a trial draws a new tensor and new rows, which all methods and all sizes share

# Training rows a task, m. Our choice: the paper's text does not list them.
sizes: [10, 20, 30, 40, 50, 60, 80, 100]

data:
  kind: synthetic
  dims: [10, 10, 10]  # 10 features, then a 10 × 10 grid of tasks; add numbers for more task modes
  ranks: 3            # of the true tensor, in every mode
  # Our choice: the paper's N(0, 0.1) is read as a standard deviation, so no test MSE can be below 0.01.
  noise: 0.1
  # Our choice: as written, the generator gives targets of variance about 270, which cannot yield the errors
  # in the paper's footnote. A signal variance near 0.4 does. `generator: literal` skips the rescaling.
  generator: rescaled
  signal_variance: 0.4
  valid_rows: 50  # for each task; our choice
  test_rows: 100  # for each task; our choice

methods: [rr, mtl-c, mtl-nc, mlmtl-c, mlmtl-nc]
ranks: 3  # the non-convex methods are told the true rank, as in the paper

# The paper's grid, tuned on the validation rows. Our choice: those rows never reach the weights.
penalty: [1e-3, 1e-2, 1e-1, 1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6]
refit: false

figure:
  reference: 0.01  # the variance of the noise
  zoom: 4          # rr is far behind at the smallest size

# `mlmtl report` judges these from the stored trials; docs/claims.md lists the checks.
claims:
  - says: Every multitask method beats ridge regression.
    source: &paper Romera-Paredes et al. (2013)
    order: [[mtl-c, mtl-nc, mlmtl-c, mlmtl-nc], rr]
  - says: mlmtl-c is better than mtl-c.
    source: *paper
    order: [mlmtl-c, mtl-c]
  - says: That lead is significant for m < 60.
    source: *paper
    order: [mlmtl-c, mtl-c]
    below_size: 60
    p: 0.05
  - says: It is not significant from m = 60.
    source: *paper
    tied: [mlmtl-c, mtl-c]
    from_size: 60
  - says: On synthetic data, mlmtl-nc is clearly the best of the paper's five methods.
    source: *paper
    order: [mlmtl-nc, [rr, mtl-c, mtl-nc, mlmtl-c]]
    headline: true
