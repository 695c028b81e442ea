"""Casts and bit-casts."""

from dtfuzz.ops.spec import DTYPE, VECTOR, Other, X, Y, op, whole

FAMILY = "cast"
OPS = (
    op("to", "{0}.to({1})", X, DTYPE, weight=10),
    op("type_as", "{0}.type_as({1})", X, Y),
    op("view_dtype", "{0}.view({1})", VECTOR, DTYPE, weight=2),
    op("copy", "{0}.copy_({1})", X, Other(shape=whole)),
    op("clone", "torch.clone({0})", X),
)
