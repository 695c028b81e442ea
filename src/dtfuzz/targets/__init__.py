"""Compile and run on one back end and device; the only place for private compiler names."""
