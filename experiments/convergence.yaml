# Not in the paper: how fast the objective falls, for our solvers and for the two algorithms of
# Romera-Paredes et al. (2013), written in NumPy as the paper describes them.
#
#   - mlmtl-c as published is the ADMM of the paper's appendix.
#   - mlmtl-nc as published is its alternating minimisation, with gradient descent on each block.
#
# The paper gives neither the ADMM's β nor the number of descent steps. Each gets the value that is quickest
# on the first problem, and that search is not timed. Both sides pay for reducing the rows.
name: convergence
title: Distance from the best objective, against time
seed: 0
trials: 5    # problems
sizes: [20]  # training rows a task

data:  # as in `timing`
  kind: synthetic
  dims: [20, 20, 20]
  ranks: 3
  noise: 0.1
  signal_variance: 0.4

methods:
  - {name: mlmtl-c, penalty: 30}
  - {name: mlmtl-nc, penalty: 0.1, ranks: 3}

convergence:
  seconds: 2  # a published algorithm is stopped after this long

quick:
  trials: 1
  data: {dims: [8, 8, 8]}
  convergence: {seconds: 0.05}
