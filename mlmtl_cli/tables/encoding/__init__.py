"""From a table's columns to the arrays that methods take, and back."""
