"""Arrays, tensors, rows indexed by task, their statistics, likelihoods, errors and files."""
