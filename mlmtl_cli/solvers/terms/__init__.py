"""Models that are a sum of terms."""
