"""Make tensor values."""
