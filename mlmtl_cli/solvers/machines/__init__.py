"""Factorization machines: multilinear (Lu et al. 2017) and pairwise (Rendle 2010).

design   the training rows, laid out for the sweep, after `condensing` and `absent_views`
kernels  the compiled loops, helped by `prefetch`
model    the parameters and their penalties
start    the objectives and their starting values
sweep    one pass over all parameters, which either minimises or samples
descent, adagrad, gibbs   the three solvers
"""
