"""How `auto` chooses its likelihood and trains the members of its blend."""
