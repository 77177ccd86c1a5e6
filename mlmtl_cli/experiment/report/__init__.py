"""Stored scores to tables, tests, figures and verdicts."""
