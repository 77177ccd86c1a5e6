"""The linear multi-view baselines."""
