"""Find the catalogue entry that does what a recorded call did.

Names only suggest entries, and the call's own arguments only suggest how to fill their slots.
Eager decides: an entry fits if it gives the identical result, through the same ATen calls or,
failing that, on random operands as well.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dtfuzz.capture.calls import Call, Value, tensors_in
from dtfuzz.inputs.dtypes import DTYPES, identical
from dtfuzz.inputs.runnable import evaluator
from dtfuzz.ops import CATALOGUE, FAMILIES, constructor, shape
from dtfuzz.ops.spec import AnyDType, Choice, Derived, Dim, Lead, Num, Op, Other, Slot
from dtfuzz.program import source
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import Form, Literal, Node

MAX_TRIES = 256  # ways to fill one entry's slots, the likeliest first
_PROBE_RANGE = 4  # random operands lie within this of zero, where most kinks are

Filler = Value | Literal


@dataclass(frozen=True)
class Fit:
    op: str
    form: Form
    args: tuple[Filler, ...]  # a Value that the call did not take gives only a shape


@dataclass(frozen=True)
class _Outcome:
    tensors: list[torch.Tensor]  # the result, then the operands as they were left
    error: str | None
    aten: list[tuple[str, list[Any]]]

    def agrees(self, other: _Outcome) -> bool:
        return self.error == other.error and all(
            (a.dtype, a.shape) == (b.dtype, b.shape) and identical(a, b).all()
            for a, b in zip(self.tensors, other.tensors, strict=True)
        )


def fit(call: Call, position: int, autocast: torch.dtype | None) -> Fit | None:
    """An entry that, under `autocast`, gives the call's result at `position`."""
    operands = call.operands
    actual = [operand.contents for operand in operands]
    probe = _random_like(actual)

    def original(tensors: dict[Value, torch.Tensor]) -> Any:
        args, kwargs = tree_map_only(Value, tensors.__getitem__, call.arguments)
        result = call.func(*args, **kwargs)
        return tensors_in(args[0] if result is None else result)[position]  # as in `x[i] = y`

    expected = _run(original, operands, actual, call.autocast)
    fallback = None
    for candidate in _candidates(call, position, expected):
        rendered = _as_function(candidate)
        outcome = _run(rendered, operands, actual, autocast)
        if not outcome.agrees(expected):
            continue
        if repr(outcome.aten) == repr(expected.aten):
            return candidate
        if fallback is None and expected.error is None:
            again = _run(original, operands, probe, call.autocast)
            fallback = (
                candidate if _run(rendered, operands, probe, autocast).agrees(again) else None
            )
    return fallback


def _candidates(call: Call, position: int, expected: _Outcome) -> Iterator[Fit]:
    operands: list[Filler] = [*call.operands]
    result = [value.contents for value in call.results[position:][:1]]
    given = [*call.arguments, *(args for _, args in expected.aten)]
    literals = list(dict.fromkeys(_literals([*given, *((t.dtype, t.shape) for t in result)])))
    form = Form.OUT if call.arguments[1].get("out") is not None else Form.PLAIN
    out = [call.arguments[1]["out"]] if form is Form.OUT else []
    inputs = [operand for operand in operands if operand not in out]
    for op in _entries(call, expected):
        tensors = inputs
        if op.family == constructor.FAMILY and not inputs and result:
            blank = torch.zeros(result[0].shape)
            tensors = [Value(blank, blank)]
        if call.mutates and not out:
            form = Form.IN_PLACE if op.in_place else Form.PLAIN
        if (out and not op.out) or len(tensors) > len(op.slots):
            continue
        ways = itertools.product(*(_options(slot, tensors, literals) for slot in op.slots))
        whole = (way for way in ways if all(tensor in way for tensor in tensors))
        for way in itertools.islice(whole, MAX_TRIES):
            yield Fit(op.name, form, (*way, *out))


def _entries(call: Call, expected: _Outcome) -> list[Op]:
    names = [call.name, *(name for name, _ in expected.aten)]
    names += [name.removesuffix("_copy") for name in names]
    found = [op for name in names for op in _by_name().get(name.strip("_"), ())]
    if call.name.startswith("__"):
        found += [op for op in CATALOGUE.values() if op.infix]
    if len(call.operands) == 1 and call.results and _is_view(call):
        found += [CATALOGUE[name] for name in FAMILIES[shape.FAMILY]]
    return list({op.name: op for op in found}.values())


def _is_view(call: Call) -> bool:
    before, after = call.operands[0].tensor, call.results[0].tensor
    return before.untyped_storage() is after.untyped_storage() and not call.mutates


@cache
def _by_name() -> dict[str, list[Op]]:
    index = defaultdict(list)
    for op in CATALOGUE.values():
        for name in {op.same_as or op.name, *re.findall(r"(\w+)\(", op.template)}:
            index[name.strip("_")].append(op)
    return index


def _literals(values: Sequence[Any]) -> Iterator[Literal]:
    for value in values:
        if isinstance(value, dict):
            yield from _literals(list(value.values()))
        elif isinstance(value, torch.dtype) and value in DTYPES:
            yield Literal(DTYPES[value])
        elif isinstance(value, tuple | list):
            if value and all(type(item) is int for item in value):
                yield Literal(tuple(value))
            yield from _literals(value)
        elif isinstance(value, slice):
            yield from _literals((value.start, value.stop, value.step))
        elif type(value) in (bool, int, float) or value is None:
            yield Literal(value)


def _options(slot: Slot, tensors: list[Filler], literals: list[Literal]) -> Sequence[Filler]:
    def of_type(*kinds: type) -> list[Literal]:
        return [literal for literal in literals if type(literal.value) in kinds]

    numbers = of_type(bool, int, float)
    match slot:
        case Lead() | Other():
            return [*tensors, *(numbers if slot.scalar_ok else ())]
        case Num():
            return list(dict.fromkeys([*numbers, Literal(1), Literal(None)]))
        case Dim() | Derived():
            return list(dict.fromkeys([*of_type(int), Literal(-1), Literal(0)]))
        case AnyDType():
            return of_type(DType)
        case Choice(values):
            kinds = {type(value) for value in values}
            kinds |= {tuple} if int in kinds else set()  # a size may be given per dimension
            return list(dict.fromkeys([*of_type(*kinds), *map(Literal, values)]))


def _as_function(candidate: Fit) -> Callable[[dict[Value, torch.Tensor]], Any]:
    def evaluate(tensors: dict[Value, torch.Tensor]) -> Any:
        def real(arg: Filler) -> Any:
            if isinstance(arg, Value):
                return tensors.get(arg, arg.contents)
            return getattr(torch, arg.value.torch_name) if type(arg.value) is DType else arg.value

        text = source.template(Node("", candidate.op, (), candidate.form))
        return evaluator(text, len(candidate.args))(*map(real, candidate.args))

    return evaluate


def _run(
    fn: Callable[[dict[Value, torch.Tensor]], Any],
    operands: list[Value],
    contents: list[torch.Tensor],
    autocast: torch.dtype | None,
) -> _Outcome:
    copies = [tensor.clone() for tensor in contents]
    log = _AtenLog(copies)
    try:
        with torch.autocast("cpu", autocast, enabled=autocast is not None), log:
            result = fn(dict(zip(operands, copies, strict=True)))
    except Exception as error:
        return _Outcome([], repr(error), log.calls)
    if not isinstance(result, torch.Tensor):
        return _Outcome([], "it gives no tensor", log.calls)
    return _Outcome([result, *copies], None, log.calls)


def _random_like(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    generator = torch.Generator().manual_seed(0)

    def draw(tensor: torch.Tensor) -> torch.Tensor:
        values = torch.rand(tensor.shape, generator=generator)
        if tensor.is_floating_point():
            return ((values * 2 - 1) * _PROBE_RANGE).to(tensor.dtype)
        # Integers may be indices, so they are only shuffled.
        return tensor.flatten()[values.flatten().argsort()].reshape(tensor.shape)

    return list(map(draw, tensors))


class _AtenLog(TorchDispatchMode):
    def __init__(self, operands: list[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[tuple[str, list[Any]]] = []
        self._seen = list(operands)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        settings = {k: v for k, v in kwargs.items() if k not in ("device", "layout", "pin_memory")}
        labelled = tree_map_only(torch.Tensor, self._label, [*args, settings])
        self.calls.append((func.overloadpacket.__name__, labelled))
        result = func(*args, **kwargs)
        self._seen += [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        return result

    def _label(self, tensor: torch.Tensor) -> str:
        return next((f"%{n}" for n, seen in enumerate(self._seen) if seen is tensor), "constant")
