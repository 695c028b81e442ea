"""Decide what runs next."""
