"""Turn a user's code into programs."""
