"""Programs of views, writes and reuse, in which every result is exact."""

# They fill `moves.MOVES`, in the order that Hypothesis shrinks along: the simplest moves first.
from dtfuzz.generate.memory import views, compute, writes, opaque  # noqa: F401, I001
