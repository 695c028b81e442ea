"""Collect the coverage signals, and say what a feature earns."""
