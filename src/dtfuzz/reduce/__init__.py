"""Shrink a failing program, given a predicate over a batch of candidates."""
