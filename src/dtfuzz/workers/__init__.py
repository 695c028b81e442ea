"""Provide the places where jobs run."""
