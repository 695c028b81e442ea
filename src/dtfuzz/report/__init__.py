"""Render findings: as text, reproducers, drafts or regression suites."""
