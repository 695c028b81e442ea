"""Views, padding and joining: ops that move values without changing them."""

from dtfuzz.ops.spec import (
    DIM,
    MATRIX,
    NUM,
    VECTOR,
    Derived,
    Lead,
    Other,
    Typed,
    X,
    call,
    one_of,
    op,
    whole,
)

FAMILY = "shape"
_ALIKE = Other(shape=whole)
_POSITION = Derived(lambda shape, dim: (0, -1, shape[dim] // 2))
_WITHOUT_LAST = Other(lambda shape, dim: shape[:-1], Typed.AS_LEAD)
_EVERY_SECOND = Other(lambda shape, dim: (*shape[:-1], (shape[-1] + 1) // 2), Typed.AS_LEAD)
_MARGINS = one_of((1, 0), (0, 1), (2, 3), (-1, 2), (5, 5))
_OFFSET = one_of(0, 1, -1)
OPS = (
    op("pad", "F.pad({0}, {1})", VECTOR, _MARGINS, weight=2),
    op("pad_value", "F.pad({0}, {1}, value={2})", VECTOR, _MARGINS, NUM, weight=2),
    op(
        "pad_mode",
        "F.pad({0}, {1}, mode={2})",
        Lead(min_rank=2, max_rank=3),
        one_of((1, 0), (2, 1)),
        one_of("reflect", "replicate", "circular"),
    ),
    op("cat", "torch.cat(({0}, {1}), {2})", VECTOR, _ALIKE, DIM, weight=3),
    op("stack", "torch.stack(({0}, {1}), {2})", Lead(max_rank=3), _ALIKE, one_of(0, -1)),
    op("transpose", "torch.transpose({0}, {1}, -1)", MATRIX, DIM),
    op("movedim", "torch.movedim({0}, {1}, 0)", MATRIX, DIM, weight=0.5),
    call("torch.flatten", X),
    op("reshape", "torch.reshape({0}, {1})", X, one_of((1, -1), (-1, 1), (2, -1), (-1, 3))),
    op("unsqueeze", "torch.unsqueeze({0}, {1})", Lead(max_rank=3), one_of(0, -1), weight=0.5),
    call("torch.squeeze", X, weight=0.3),
    op("expand", "{0}.expand({1}, *{0}.shape)", Lead(max_rank=3), one_of(2, 3)),
    op("slice", "{0}[..., {1}::{2}]", VECTOR, one_of(1, 0, -3), one_of(1, 2, 3)),
    call("torch.select", VECTOR, DIM, _POSITION),
    op("narrow", "torch.narrow({0}, {1}, 1, 1)", VECTOR, DIM, weight=0.3),
    op("chunk", "torch.chunk({0}, 2, {1})[-1]", VECTOR, DIM, weight=0.5),
    op("chunk_first", "torch.chunk({0}, 2, {1})[0]", VECTOR, DIM, weight=0.3),
    op("unfold", "{0}.unfold(-1, {1}, {2})", Lead(1, 3), one_of(2, 3), one_of(1, 2), weight=0.5),
    op("flip", "torch.flip({0}, ({1},))", VECTOR, DIM),
    op("roll", "torch.roll({0}, {2}, {1})", VECTOR, DIM, one_of(1, -2, 17)),
    op("rot90", "torch.rot90({0})", MATRIX, weight=0.3),
    op("tile", "torch.tile({0}, (2,))", X, weight=0.5),
    op("repeat_interleave", "torch.repeat_interleave({0}, 2, {1})", VECTOR, DIM, weight=0.5),
    call("torch.tril", MATRIX, _OFFSET),
    call("torch.triu", MATRIX, _OFFSET),
    call("torch.diagonal", MATRIX, _OFFSET, weight=0.5),
    call("torch.diag_embed", Lead(min_rank=1, max_rank=1), weight=0.3),
    op("select_scatter", "torch.select_scatter({0}, {1}, -1, 0)", VECTOR, _WITHOUT_LAST),
    op("slice_scatter", "torch.slice_scatter({0}, {1}, -1, step=2)", VECTOR, _EVERY_SECOND),
    op("contiguous", "{0}.contiguous()", X, weight=0.3),
    op("detach", "{0}.detach()", X, weight=0.3),
)
