"""The cells of one column, read as numbers, dates or labels."""
