"""Reads and writes through index tensors."""

from dtfuzz.dtypes import Domain
from dtfuzz.ops.spec import (
    DIM,
    FLAG,
    FREE,
    NUM,
    TWIN,
    VECTOR,
    Y_OR_NUM,
    Lead,
    Op,
    Other,
    ShapeRule,
    SizeRule,
    Slot,
    Typed,
    call,
    one_of,
    op,
    size_of_dim,
    whole,
)

FAMILY = "indexing"


def _index(shape: ShapeRule, limit: SizeRule = size_of_dim) -> Other:
    return Other(shape=shape, typed=Typed.INT64, domain=Domain.INDEX, limit=limit)


def _assignment(name: str, index_and_value: str, *slots: Slot) -> Op:
    """`x[index] = value` as an expression. Dynamo traces it another way than `copy_`."""
    return op(name, f"{{0}}.__setitem__({index_and_value}) or {{0}}", VECTOR, *slots)


_EACH = _index(whole)
_SOME = _index(lambda shape, dim: (FREE,))
_ALONG = _index(lambda shape, dim: (shape[dim],))
_SOME_ROWS = _index(lambda shape, dim: (FREE,), lambda shape, dim: shape[0])
_EACH_ROW = _index(lambda shape, dim: shape[:1], lambda shape, dim: shape[0])
_HOW = one_of("sum", "prod", "mean", "amax", "amin")
OPS = (
    call("torch.gather", VECTOR, DIM, _EACH),
    call("torch.index_select", VECTOR, DIM, _SOME),
    op("index", "{0}[{1}]", VECTOR, _SOME_ROWS),
    call("torch.take", VECTOR, _SOME, weight=0.5),
    op("take_along_dim", "torch.take_along_dim({0}, {2}, {1})", VECTOR, DIM, _EACH, weight=0.5),
    op("embedding", "F.embedding({1}, {0})", Lead(min_rank=2, max_rank=2), _SOME_ROWS),
    call("torch.scatter", VECTOR, DIM, _EACH, TWIN),
    call("torch.scatter", VECTOR, DIM, _EACH, NUM, name="scatter_value"),
    call("torch.scatter_add", VECTOR, DIM, _EACH, TWIN),
    op(
        "scatter_reduce",
        "torch.scatter_reduce({0}, {1}, {2}, {3}, {4}, include_self={5})",
        *(VECTOR, DIM, _EACH, TWIN, _HOW, FLAG),
    ),
    op(
        "index_add",
        "torch.index_add({0}, {1}, {2}, {3}, alpha={4})",
        *(VECTOR, DIM, _ALONG, TWIN, NUM),
    ),
    call("torch.index_copy", VECTOR, DIM, _ALONG, TWIN, weight=0.5),
    call("torch.index_fill", VECTOR, DIM, _SOME, NUM),
    op("index_put", "torch.index_put({0}, ({1},), {2}, {3})", VECTOR, _EACH_ROW, TWIN, FLAG),
    call("torch.masked_scatter", VECTOR, Other(whole, Typed.BOOL), TWIN, weight=0.5),
    _assignment("setitem", "slice(None), {1}", Y_OR_NUM),
    _assignment("setitem_slice", "slice({2}, None), {1}[{2}:]", Other(whole), one_of(0, 1)),
    _assignment("setitem_column", "(..., {2}), {1}", NUM, one_of(0, -1)),
    _assignment("setitem_mask", "{1}, {2}", Other(whole, Typed.BOOL), NUM),
)
