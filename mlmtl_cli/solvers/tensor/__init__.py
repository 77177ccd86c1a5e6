"""Penalised fits of the weight tensor, from task statistics."""
