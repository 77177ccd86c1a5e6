"""The public data sets, and the sources of rows that a spec can name."""
