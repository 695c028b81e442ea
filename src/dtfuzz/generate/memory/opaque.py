"""Moves that the compiler cannot see into, or cannot trace in one piece."""

from __future__ import annotations

from dtfuzz.dtypes import Domain, DType
from dtfuzz.generate.builder import Builder, Refused
from dtfuzz.generate.memory.moves import move
from dtfuzz.generate.memory.operands import (
    mask,
    partner,
    position,
    some,
    source,
    target,
)
from dtfuzz.program.graph import Symbol, Tensor


@move(1.5)
def custom_op(b: Builder) -> None:
    x = target(b, 1)
    match b.choices.below(3):
        case 0:
            b.call("custom_shifted", x)
        case 1:
            b.do("custom_reverse_into", x, source(b, x, typed=True))
        case _:
            b.do("custom_bump_both", x, target(b))


@move(0.3)
def custom_function(b: Builder) -> None:
    b.call(b.choices.pick(("custom_backward", "custom_backward", "custom_jvp")), some(b))


@move(0.2)
def size_from_tensor(b: Builder) -> None:
    """The whole of a value, cut to a length that the compiler does not know."""
    x = some(b, 1)
    lengths = [
        Tensor("", DType.INT64, (), (n,), domain=Domain.INDEX, limit=n + 1) for n in x.sizes(0)
    ]
    b.call("subscript", x, [slice(None, b.call("item", b.declare(lengths, usable=False)))])


@move(1.5)
def triton_kernel(b: Builder) -> None:
    if b.scope.devices != ("cuda",):
        raise Refused
    out = target(b, 1)
    tensors = [out, source(b, out, typed=True), partner(b, out, typed=True)]
    # The kernel takes bare pointers, and autograd cannot see it.
    if any(not t.is_contiguous() or t.requires_grad for v in tensors for t in b.held(v)):
        raise Refused
    b.do("triton_add", *tensors)


@move(0.3)
def graph_break(b: Builder) -> None:
    if b.header.fullgraph or not b.nodes:
        raise Refused
    b.do("graph_break")


@move(0.3)
def cond(b: Builder) -> None:
    x = some(b)
    test = b.call("gt", b.call("sum_all", some(b), usable=False), 0, usable=False)
    # Its operands may not share memory, and its branches must agree in their strides.
    operands = (
        b.call("clone_as", v, Symbol("contiguous_format")) for v in (x, partner(b, x, typed=True))
    )
    b.call("cond", test, *operands)


@move(0.4)
def data_dependent(b: Builder) -> None:
    x = some(b, 1)
    match b.choices.below(3):
        case 0:
            read = b.call("subscript", x, [position(b, x, d) for d in range(x.rank)], usable=False)
            b.call("add_operator", some(b), b.call("item", read))
        case 1:
            b.call("sum_all", b.call("subscript", x, [mask(b, x)], usable=not b.header.fullgraph))
        case _:
            b.call("sum", b.call("nonzero", x, usable=False), 0, False)
