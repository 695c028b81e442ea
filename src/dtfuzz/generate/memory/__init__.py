"""Programs of views, writes and reuse, in which every result is exact."""
