"""Forecasts for a panel of series."""
