"""Pointwise functions of one tensor."""

from dtfuzz.ops.spec import NUM, X, call, one_of, op

FAMILY = "unary"
_EXACT = "abs neg ceil floor round trunc frac sign sgn positive angle conj_physical"
_POWERS = "sqrt rsqrt reciprocal square exp exp2 expm1 log log2 log10 log1p"
_ANGLES = "sin cos tan asin acos atan sinh cosh asinh acosh atanh sinc deg2rad rad2deg"
_SPECIAL = "erf erfc erfinv lgamma digamma i0 logit"
# Inductor calls one library routine for most of these, so they earn fewer draws.
_RARE = """entr i0e i1 i1e log_ndtr ndtr ndtri bessel_j0 bessel_j1 modified_bessel_i0
    modified_bessel_i1 spherical_bessel_j0"""
OPS = (
    *(call(f"torch.{name}", X, weight=1.5) for name in f"{_EXACT} {_POWERS}".split()),
    *(call(f"torch.{name}", X) for name in f"{_ANGLES} {_SPECIAL}".split()),
    *(call(f"torch.special.{name}", X, weight=0.3) for name in _RARE.split()),
    # CUDA eager takes ten seconds to compile it for each new dtype and layout.
    call("torch.special.erfcx", X, weight=0.03),
    op("round_decimals", "torch.round({0}, decimals={1})", X, one_of(1, 0, -1, 2, 5)),
    op("logit_eps", "torch.logit({0}, {1})", X, one_of(1e-3, 1e-6, 0.3)),
    call("torch.nan_to_num", X),
    call("torch.nan_to_num", X, NUM, NUM, NUM, name="nan_to_num_with"),
    op("frexp_mantissa", "torch.frexp({0}).mantissa", X, weight=0.5),
    op("frexp_exponent", "torch.frexp({0}).exponent", X, weight=0.5),
)
