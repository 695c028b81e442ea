"""Rank findings; render reproducers, drafts and regression suites."""
