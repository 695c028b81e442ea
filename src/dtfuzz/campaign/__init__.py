"""The coordinator, its workers, and the pools that hold them."""
