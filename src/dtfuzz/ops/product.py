"""Matrix products: the consumers that are strict about dtype."""

from dtfuzz.ops.spec import FREE, MATRIX, NUM, TWIN, VECTOR, Lead, Other, ShapeRule, Typed, call, op

FAMILY = "product"


def _factor(shape: ShapeRule) -> Other:
    return Other(shape=shape, typed=Typed.AS_LEAD)


_1D, _2D, _3D = (Lead(min_rank=rank, max_rank=rank) for rank in (1, 2, 3))
_RIGHT = _factor(lambda shape, dim: (*shape[:-2], shape[-1], FREE))
_COLUMN = _factor(lambda shape, dim: shape[-1:])
_ROW = _factor(lambda shape, dim: shape[:1])
_ANY_VECTOR = _factor(lambda shape, dim: (FREE,))
_BIAS = _factor(lambda shape, dim: (1,))
_SCALED = "beta={3}, alpha={4})"
OPS = (
    call("torch.matmul", MATRIX, _RIGHT, weight=2),
    op("matmul_operator", "{0} @ {1}", MATRIX, _RIGHT, same_as="matmul"),
    call("torch.mm", _2D, _RIGHT),
    call("torch.bmm", _3D, _RIGHT),
    call("torch.mv", _2D, _COLUMN),
    call("torch.dot", _1D, TWIN),
    call("torch.inner", VECTOR, _COLUMN, weight=0.5),
    call("torch.outer", _1D, Other(shape=_ANY_VECTOR.shape), weight=0.5),
    call("torch.kron", _1D, _factor(lambda shape, dim: (2,)), weight=0.3),
    op("addmm", "torch.addmm({2}, {0}, {1}, " + _SCALED, _2D, _RIGHT, _BIAS, NUM, NUM),
    op("addmv", "torch.addmv({2}, {0}, {1}, " + _SCALED, _2D, _COLUMN, _ROW, NUM, NUM),
    op("addr", "torch.addr({2}, {0}, {1}, " + _SCALED, _1D, _ANY_VECTOR, _BIAS, NUM, NUM),
    op("baddbmm", "torch.baddbmm({2}, {0}, {1}, " + _SCALED, _3D, _RIGHT, _BIAS, NUM, NUM),
    call(
        "F.linear",
        VECTOR,
        _factor(lambda shape, dim: (5, shape[-1])),
        _factor(lambda shape, dim: (5,)),
    ),
    op("einsum", "torch.einsum('...i,...i->...', {0}, {1})", VECTOR, TWIN, weight=0.5),
    call("torch.trace", _2D, weight=0.5),
)
