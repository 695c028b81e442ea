"""Reductions and scans."""

from dtfuzz.ops.spec import DIM, DTYPE, FLAG, PEER, TWIN, VECTOR, X, call, one_of, op

FAMILY = "reduction"
_ALONG = "sum mean prod amax amin argmax argmin all any logsumexp nansum nanmean"
_WHOLE = "sum mean prod max min argmax argmin all any var std count_nonzero"
_CORRECTION = one_of(1, 0, 2)
_ORDER = one_of(2, 1, 0, 3, 0.5, -1, float("inf"), float("-inf"))
OPS = (
    *(call(f"torch.{name}", VECTOR, DIM, FLAG) for name in _ALONG.split()),
    *(call(f"torch.{name}", X, name=f"{name}_all", weight=0.7) for name in _WHOLE.split()),
    *(
        op(f"{name}_dtype", f"torch.{name}({{0}}, {{1}}, dtype={{2}})", VECTOR, DIM, DTYPE)
        for name in ("sum", "mean", "prod", "cumsum", "cumprod")
    ),
    *(
        op(f"{name}_{part}", f"torch.{name}({{0}}, {{1}}).{part}", VECTOR, DIM, weight=0.7)
        for name in ("max", "min", "cummax", "cummin")
        for part in ("values", "indices")
    ),
    *(
        op(name, f"torch.{name}({{0}}, {{1}}, correction={{2}})", VECTOR, DIM, _CORRECTION)
        for name in ("var", "std")
    ),
    op("var_mean", "torch.stack(torch.var_mean({0}, {1}))", VECTOR, DIM, weight=0.5),
    op("std_mean", "torch.stack(torch.std_mean({0}, {1}))", VECTOR, DIM, weight=0.5),
    op("aminmax", "torch.stack(torch.aminmax({0}, dim={1}))", VECTOR, DIM, weight=0.5),
    call("torch.count_nonzero", VECTOR, DIM),
    call("torch.linalg.vector_norm", VECTOR, _ORDER, DIM),
    call("torch.dist", X, PEER, one_of(2, 1, 3), weight=0.5),
    *(call(f"torch.{name}", VECTOR, DIM) for name in ("cumsum", "cumprod", "logcumsumexp")),
    op("diff", "torch.diff({0}, dim={1})", VECTOR, DIM),
    op("trapezoid", "torch.trapezoid({0}, dim={1})", VECTOR, DIM, weight=0.5),
    op("vecdot", "torch.linalg.vecdot({0}, {1}, dim={2})", VECTOR, TWIN, DIM, weight=0.5),
)
