"""The rest of the `arguments` table: idioms, which are a few ops that a compiler rewrites as one.

A rewrite is right for the program that its author had in mind. A row varies what its guard must
look at: an operand's dtype or shape, the dimensions, a cast on the way, and a write afterwards.
`arguments/split>cat/fp32/forward/idiom/sizes/0/source` stands for

    y = torch.cat(x.split((2, 4), 0), 0)
    x.add_(1)
    return y
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from dtfuzz.dtypes import Domain, DType, Shape
from dtfuzz.generate.operands import plain
from dtfuzz.generate.sweep.covering import Axis, Row
from dtfuzz.generate.sweep.operands import Draft, number
from dtfuzz.program.graph import Form, Group, Literal, Mode, Node, Operand, Program, Ref, Tensor
from dtfuzz.results.cell import FEEDS, IDIOM, Cell

_SIDE, _CUTS = 6, (2, 4)
_SQUARE = (_SIDE, _SIDE)
_SHAPES = {"x": _SQUARE, "row": (_SIDE,), "column": (_SIDE, 1), "0d": ()}
_DTYPES = ("fp32", "bf16", "fp64", "int64", "uint8")
_OTHER_DTYPES = ("same", "fp32", "bf16", "int32")
_DIMS = ("-1", "0")
_WRITES = ("none", "source", "result")  # what is written to afterwards


class _Idiom(Draft):
    def tensor(self, shape: Shape = _SQUARE, dtype: str = "same") -> Ref:
        return self.declare(plain(Tensor("", self.dtype(dtype), shape)))

    def dtype(self, word: str) -> DType:
        return self._cell.dtype if word == "same" else DType(word)

    def pieces(self, op: str, count: int, *args: Operand) -> tuple[Ref, ...]:
        names = tuple(f"p{n}" for n in range(count))
        self.add(Node("", op, args, parts=names))
        return tuple(map(Ref, names))

    def write(self, which: str, source: Ref, result: Ref) -> None:
        if which != "none":
            self.call(
                "add", source if which == "source" else result, Literal(1), form=Form.IN_PLACE
            )


def _cut_and_joined(d: _Idiom, cut: str, dim: str, written: str) -> list[Ref]:
    x, along = d.tensor(), Literal(int(dim))
    if cut == "unbind":
        y = d.call("stack_all", Group(d.pieces("unbind", _SIDE, x, along)), along)
    else:
        sizes = Literal(_CUTS if cut == "sizes" else _SIDE // 2)
        y = d.call("cat_all", Group(d.pieces("split", 2, x, sizes, along)), along)
    d.write(written, x, y)
    return [y]


def _joined_and_cut(d: _Idiom, other: str, which: str, dim: str, written: str) -> list[Ref]:
    """The `other` dtype is that of the second tensor, or of an empty one in front."""
    shapes = [(size, _SIDE) if dim == "0" else (_SIDE, size) for size in _CUTS]
    x, along = d.tensor(shapes[0]), Literal(int(dim))
    members = [x, d.tensor(shapes[1], other if which == "second" else "same")]
    empty = [d.tensor((0,), other)] if which == "empty" else []
    whole = d.call("cat_all", Group((*empty, *members)), along)
    first, second = d.pieces("split", 2, whole, Literal(_CUTS), along)
    d.write(written, x, first)
    return [first, d.call("sub", second, Literal(3))]


def _shifted_by_maximum(op: str) -> Callable[..., list[Ref]]:
    def build(d: _Idiom, scale: str, cast: str, dim: str) -> list[Ref]:
        by = d.tensor(_SHAPES[scale]) if scale in _SHAPES else Literal(number(scale))
        y = d.call(op, d.tensor(), by)
        y = y if cast == "none" else d.call("to", y, Literal(DType(cast)))
        amax, over = ("torch.amax", Literal(())) if dim == "all" else ("amax", Literal(int(dim)))
        return [d.call("sub", y, d.call(amax, y, over, Literal(True)))]

    return build


def _biased_product(d: _Idiom, shape: str, dtype: str, alpha: str, side: str) -> list[Ref]:
    terms = [d.call("matmul", d.tensor(), d.tensor()), d.tensor(_SHAPES[shape], dtype)]
    return [d.call("add_alpha", *terms[:: 1 if side == "right" else -1], Literal(number(alpha)))]


def _one_hot(d: _Idiom, fill: str, value: str, count: str, dim: str) -> list[Ref]:
    shape = (int(count), _SIDE) if dim == "0" else (_SIDE, int(count))
    index = d.declare(plain(Tensor("", DType.INT64, shape, domain=Domain.INDEX, limit=_SIDE)))
    full = d.call("full_like", d.tensor(), Literal(number(fill)))
    return [d.call("scatter_value", full, Literal(int(dim)), index, Literal(number(value)))]


_SCALED = (("1.7", "-2", *_SHAPES), ("none", *_OTHER_DTYPES[1:]), (*_DIMS, "all"))
_IDIOMS: dict[tuple[str, str], tuple[Callable[..., list[Ref]], tuple[Axis, ...]]] = {
    ("split", "cat"): (_cut_and_joined, (("sizes", "size", "unbind"), _DIMS, _WRITES)),
    ("cat", "split"): (_joined_and_cut, (_OTHER_DTYPES, ("second", "empty"), _DIMS, _WRITES)),
    ("mul", "amax"): (_shifted_by_maximum("mul"), _SCALED),
    ("div", "amax"): (_shifted_by_maximum("div"), _SCALED),
    ("matmul", "add"): (
        _biased_product,
        (tuple(_SHAPES), _OTHER_DTYPES, ("1", "2"), ("right", "left")),
    ),
    ("full", "scatter"): (_one_hot, (("0", "0.3"), ("1", "0.7"), ("1", "2"), _DIMS)),
}


def rows() -> Iterator[Row]:
    for ops, (_, axes) in _IDIOMS.items():
        yield Row(((FEEDS.join(ops),), _DTYPES, (Mode.FORWARD,), (IDIOM,), *axes), 2)


def program(cell: Cell) -> Program:
    first, _, second = cell.op.partition(FEEDS)
    draft = _Idiom(cell)
    return draft.program(*_IDIOMS[first, second][0](draft, *cell.choices[1:]))
