"""Enumerate minimal programs, called cells, from the catalogue and OpInfo."""
