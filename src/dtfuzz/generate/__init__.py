"""Draw programs."""
