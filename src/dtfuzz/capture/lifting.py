"""Respell captured ATen calls as catalogue entries, which read better and can be mutated.

Names only suggest entries, and a call's own arguments only suggest how to fill their slots. The
dispatcher decides: an entry fits if it makes that very ATen call, and no other.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from dtfuzz.capture.recorder import AtenCall, defaults_of, recording
from dtfuzz.dtypes import DType
from dtfuzz.inputs.dtypes import DTYPES, TORCH_DTYPES
from dtfuzz.inputs.runnable import evaluator
from dtfuzz.ops import CATALOGUE, FAMILIES, constructor, op_of, shape
from dtfuzz.ops.spec import AnyDType, Choice, Dim, Lead, Num, Op, Other, Slot
from dtfuzz.program import edit, source
from dtfuzz.program.graph import Form, Literal, Node, Operand, Program, Ref, Scalar, Tensor
from dtfuzz.targets.private import dispatch
from dtfuzz.targets.private.pytree import tree_leaves, tree_map_only

MAX_TRIES = 256  # ways to fill one entry's slots, the likeliest first
_PLACEMENT = frozenset({"device", "layout", "pin_memory", "non_blocking"})


class _Differs(BaseException):
    """No `except Exception` in torch's own Python may swallow it."""


def lifted(program: Program, calls: Mapping[str, tuple[AtenCall, Any]]) -> Program:
    """`calls` has each node's ATen call, and its result: None if it raised."""
    used = {*program.outputs, *(name for node in program.nodes for name in node.refs)}
    nodes = []
    for node in program.nodes:
        wanted = [name for name in node.results if name in used] or node.results
        found = None
        if node.name in calls and op_of(node.op).is_overload and len(wanted) == 1:
            blank = edit.fresh_name(program, "b")
            found = _Lifter(program, node, *calls[node.name], blank).entry(*wanted)
        if found and blank in found.refs:  # a constructor takes a tensor for its shape
            like = Tensor(blank, DType.FP32, tuple(calls[node.name][1].shape))
            program = replace(program, inputs=(*program.inputs, like))
        nodes.append(found or node)
    return replace(program, nodes=tuple(nodes))


class _Lifter:
    """Tries entries on empty stand-ins for one call's tensors. Nothing is computed."""

    def __init__(
        self, program: Program, node: Node, call: AtenCall, result: Any, blank: str
    ) -> None:
        self._node = node
        stand_ins: dict[int, torch.Tensor] = {}

        def stand_in(t: torch.Tensor) -> torch.Tensor:
            return stand_ins.setdefault(
                id(t), torch.empty_strided(t.shape, t.stride(), dtype=t.dtype)
            )

        args, kwargs, self._result = tree_map_only(
            torch.Tensor, stand_in, (call.args, call.kwargs, result)
        )
        self._call = replace(call, args=args, kwargs=kwargs)
        scalars = {item.name: item.value for item in program.inputs if isinstance(item, Scalar)}
        tensors = self._call.tensors
        names = [name for name in node.refs if name not in scalars]
        self._live: dict[str, Any] = dict(zip(names, tensors, strict=True))
        self._tensors: list[Operand] = list(map(Ref, self._live))
        if not tensors and isinstance(self._result, torch.Tensor):
            self._live[blank], self._tensors = torch.empty(self._result.shape), [Ref(blank)]
        self._scalars = [Ref(name) for name in node.refs if name in scalars]
        self._live |= scalars

    def entry(self, name: str) -> Node | None:
        """One that gives the result of this name."""
        node, named = self._node, self._call.named
        made = [t.dtype for t in tree_leaves(self._result) if isinstance(t, torch.Tensor)]
        literals = list(dict.fromkeys(_literals([*named.values(), *made])))
        out = [Ref(node.refs[-1])] if "out" in named else []
        tensors = [tensor for tensor in self._tensors if tensor not in out] or self._tensors
        for op in _entries(self._call):
            is_in_place = node.form is Form.IN_PLACE and not op.assigns
            form = Form.OUT if out else Form.IN_PLACE if is_in_place else Form.PLAIN
            if {Form.OUT: op.out, Form.IN_PLACE: op.in_place}.get(form, op.template) is None:
                continue
            ways = itertools.product(
                *(_options(s, tensors, self._scalars, literals) for s in op.slots)
            )
            whole = (way for way in ways if all(ref in way for ref in (*tensors, *self._scalars)))
            for way in itertools.islice(whole, MAX_TRIES):
                candidate = replace(
                    node,
                    name=name,
                    op=op.name,
                    args=(*way, *out),
                    form=form,
                    parts=None,
                    keywords=(),
                )
                if self._fits(candidate, node.results.index(name)):
                    return candidate
        return None

    def _fits(self, candidate: Node, position: int) -> bool:
        seen: list[AtenCall] = []

        def listener(call: AtenCall) -> Any:
            if seen and call.func is torch.ops.aten.detach.default:  # as a factory ends
                return call.run()
            if seen or self._spelling(call) != self._spelling(self._call):
                raise _Differs
            seen.append(call)
            if self._result is None:
                raise _Differs
            return self._result

        def real(arg: Operand) -> Any:
            value = self._live[arg.name] if isinstance(arg, Ref) else getattr(arg, "value", None)
            return TORCH_DTYPES[value] if isinstance(value, DType) else value

        try:
            with torch.no_grad(), recording(listener):
                given = evaluator(source.template(candidate), len(candidate.args))(
                    *map(real, candidate.args)
                )
        except (_Differs, Exception):
            return bool(seen) and self._result is None
        return (
            bool(seen)
            and isinstance(given, torch.Tensor)
            and given.is_set_to(tree_leaves(self._result)[position])
        )

    def _spelling(self, call: AtenCall) -> str:
        named = defaults_of(call.func) | call.named
        is_factory = "self" not in named and isinstance(self._result, torch.Tensor)
        if is_factory and named.get("dtype", ...) is None:
            named["dtype"] = self._result.dtype
        kept = {key: value for key, value in named.items() if key not in _PLACEMENT}
        leaves = tree_leaves(tree_map_only(torch.Tensor, id, kept))
        return f"{call.func.overloadpacket}{leaves}"  # overloads differ in what they are given


def _entries(call: AtenCall) -> list[Op]:
    """Those named like the op or like a word of its name, the best likeness first."""
    func, name = call.func, call.name.strip("_")
    words = [name, name.partition("_")[2], *name.split("_")]
    found = [op for word in words for op in _by_name().get(word, ())]
    if call.name.startswith("__"):
        found += [op for op in CATALOGUE.values() if op.infix]
    if func.is_view:
        found += [CATALOGUE[name] for name in FAMILIES[shape.FAMILY]]
    if not any("Tensor" in str(argument.type) for argument in dispatch.parameters_of(func)):
        found = [op for op in found if op.family == constructor.FAMILY]
    return list({op.name: op for op in found}.values())


@cache
def _by_name() -> dict[str, list[Op]]:
    index = defaultdict(list)
    for op in CATALOGUE.values():
        for name in {op.same_as or op.name, *re.findall(r"(\w+)\(", op.template)}:
            index[name.strip("_")].append(op)
    return index


def _literals(values: Sequence[Any]) -> Iterator[Literal]:
    for value in values:
        if isinstance(value, torch.dtype) and value in DTYPES:
            yield Literal(DTYPES[value])
        elif isinstance(value, tuple | list):
            if value and all(type(item) is int for item in value):
                yield Literal(tuple(value))
            yield from _literals(value)
        elif type(value) in (bool, int, float) or value is None:
            yield Literal(value)


def _options(
    slot: Slot, tensors: list[Operand], scalars: list[Ref], literals: list[Literal]
) -> Sequence[Operand]:
    def of_type(*kinds: type) -> list[Literal]:
        return [literal for literal in literals if type(literal.value) in kinds]

    numbers: list[Operand] = [*scalars, *of_type(bool, int, float)]
    match slot:
        case Lead() | Other():
            return [*tensors, *(numbers if slot.scalar_ok else ())]
        case Num():
            return list(dict.fromkeys([*numbers, Literal(1), Literal(None)]))
        case AnyDType():
            return of_type(DType)
        case Choice(values):
            kinds = {type(value) for value in values}
            kinds |= {tuple} if int in kinds else set()  # a size may be given per dimension
            return list(dict.fromkeys([*of_type(*kinds), *map(Literal, values)]))
    return list(dict.fromkeys([*of_type(int), Literal(-1 if slot == Dim() else 0), Literal(0)]))
