"""Tables that describe the levels of a task column."""
