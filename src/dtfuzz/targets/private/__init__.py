"""Thin wrappers of the private torch names that other packages need. They import no dtfuzz code."""
