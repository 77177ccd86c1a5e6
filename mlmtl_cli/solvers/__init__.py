"""Arrays in, a predictor and a record of convergence out."""
