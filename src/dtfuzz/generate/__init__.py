"""Graphs, mutations and input values."""
