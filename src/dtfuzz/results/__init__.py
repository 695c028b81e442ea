"""Verdicts as data."""
