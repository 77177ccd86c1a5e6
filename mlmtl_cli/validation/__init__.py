"""Splits, held-out predictions, tuning, stacking and intervals. Each is handed a function that fits."""
