"""A fitted model of a user's table: fitting it, storing it and predicting with it."""
