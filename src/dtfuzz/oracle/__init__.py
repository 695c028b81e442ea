"""Verdict and blame, from a callable and its results. It knows no target."""
