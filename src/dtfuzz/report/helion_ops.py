"""The ops that a Helion kernel can hold, by how their results line up with their operands."""

from __future__ import annotations

from dtfuzz.ops import CATALOGUE, FAMILIES

_POINTWISE_FAMILIES = ("unary", "arithmetic", "bitwise", "comparison", "division", "activation")
_NOT_POINTWISE = {"glu", "isin", "prelu"}
# Inductor has no Triton for these, and Helion cannot call an eager kernel.
_NO_TRITON = """rrelu gcd lcm isclose digamma i0e i1e ndtri spherical_bessel_j0 frexp_mantissa
    frexp_exponent"""

POINTWISE = frozenset(
    {"to", *(op for family in _POINTWISE_FAMILIES for op in FAMILIES[family])}
    - _NOT_POINTWISE
    - set(_NO_TRITON.split())
)
# These take a dimension and remove it, unless a literal True follows it.
REDUCTIONS = frozenset(
    {"sum", "mean", "prod", "amax", "amin", "argmax", "argmin", "sum_dtype", "mean_dtype"}
)
# These take a dimension and keep the shape.
ALONG_ROWS = frozenset({"softmax", "log_softmax", "softmax_dtype", "cumsum", "cumprod"})
MATMULS = frozenset({"mm", "matmul", "matmul_operator"})

OPS = tuple(op for op in CATALOGUE if op in POINTWISE | REDUCTIONS | ALONG_ROWS | MATMULS)
