"""Build the tape of one eager call.

The builder takes part in the call while it is recorded, which a finished `Trace` could not do. It
runs the functional twin of each write on the operands before they change, and it can hand Python
other values than those that were computed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from dtfuzz.capture.copies import tensors_in
from dtfuzz.capture.generators import RandomState
from dtfuzz.capture.observe import Subject, observe
from dtfuzz.capture.recorder import STATISTICS, AtenCall, may_draw, op_name, recording
from dtfuzz.capture.storages import Storages, StorageView, contents
from dtfuzz.inputs.dtypes import identical
from dtfuzz.oracle.black_box import BlackBox, as_real
from dtfuzz.oracle.compare import comparable
from dtfuzz.oracle.library import precision_now
from dtfuzz.oracle.tape import Args, Step, Tape, Untraceable, items_in, map_args
from dtfuzz.targets.private import dispatch
from dtfuzz.targets.private.pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
COPY = aten.copy.default
Outs = list[Tensor | None]
_COMPUTE_IN_OUT_DTYPE = frozenset({"sum", "nansum", "mean", "prod", "cumsum", "cumprod"})


def record(subject: Subject, input_set: int, answers: Sequence[Tensor] = ()) -> Tape:
    """Python reads `answers`, one after another, in place of the values that the call computes."""
    args = subject.arguments(input_set)
    builder = _TapeBuilder(answers)
    tape = builder.tape
    for position, arg in enumerate(tree_leaves(args)):
        if isinstance(arg, Tensor):
            tape.inputs.setdefault(builder.view(arg, known=True).storage, position)
    with recording(builder.on_call, builder.on_read):
        tape.values = observe(subject.fn, args, subject.random_incoming_grad)
    for key, value in tape.values.items():
        if isinstance(value, Tensor):
            tape.results[key] = builder.view(value)
            # Detached, since the subject may reuse the object for its next set.
            tape.values[key] = comparable(value.detach())
    tape.storages = builder.storages.sizes()
    return tape


class _TapeBuilder:
    def __init__(self, answers: Sequence[Tensor]) -> None:
        self.tape = Tape()
        self.storages = Storages()
        self._answers = iter(answers)
        self._source: str | None = None
        self._backward = False
        self._computed: set[int] = set()

    def view(self, tensor: Tensor, known: bool = False) -> StorageView:
        """A storage seen for the first time is a constant, unless it is `known` to be written."""
        if tensor.layout != torch.strided or tensor.is_neg() or tensor.is_quantized:
            raise Untraceable(f"no error bounds for a {tensor.layout} tensor of {tensor.dtype}")
        if dispatch.is_zero_tensor(tensor):
            tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
        tensor = as_real(tensor)
        if tensor.device.type != "cpu":
            self.tape.device = tensor.device
        is_new = self.storages.number(tensor) is None
        view = self.storages.view(tensor)
        if is_new and not known:
            self.tape.constants[view.storage] = contents(tensor).to("cpu", copy=True)
        return view

    def on_read(self, tensor: Tensor) -> Tensor:
        self.tape.set_specific = True
        if self.storages.number(tensor) not in self._computed:
            return tensor
        copy = as_real(tensor).detach().clone()  # the tensor may be written again later
        self._add(COPY, {"self": self.view(copy, known=True), "src": self.view(tensor)}, [copy])
        self.tape.reads.append(self.view(copy))
        answer = next(self._answers, tensor)
        return answer.to(tensor) if answer.shape == tensor.shape else tensor

    def on_call(self, call: AtenCall) -> Any:
        self._source, self._backward, func = call.source, call.backward, call.func
        if call.is_higher_order:
            return self._black_box(call, [])
        tensors = call.tensors
        if call.is_on_meta or call.is_view:
            return call.run()
        named, written = call.named, call.written
        if not written and not _returns_tensors(func):
            args, kwargs = tree_map_only(Tensor, self.on_read, (call.args, call.kwargs))
            return func(*args, **kwargs)
        if call.kwargs.get("generator") and not tensors:
            return call.run()  # a constant: compiled code too has to draw from that generator
        is_complex = any(tensor.is_complex() for tensor in tensors)
        if func.namespace != "aten" or is_complex or may_draw(func, named):
            return self._black_box(call, written)
        if func is aten.native_batch_norm.default and named["training"]:
            statistics = [named[name] for name in STATISTICS]
            if all(tensor is not None for tensor in statistics):
                return self._batch_norm(call, statistics)
        if func is aten.rrelu_with_noise.default:
            written = []  # out of training, it leaves its noise alone
        if written:
            return self._mutation(call, written)
        operands, result = map_args(named, Tensor, self.view), call.run()
        if any(out.is_complex() for out in tensors_in(result)):
            return self._black_box(call, [])
        if not all(map(self._is_known, tensors_in(result))):
            self._add(func, operands, _outs(result))
        return result

    def _mutation(self, call: AtenCall, written: list[Tensor]) -> Any:
        named = call.named
        if call.func is aten.copy_.default:
            self._add(COPY, map_args(named, Tensor, self.view), [*written])
            return call.run()
        twin = _functional_twin(call.func, named)
        if twin is None:
            return self._black_box(call, written)
        operands, expected = map_args(twin[1], Tensor, self.view), tensors_in(twin[0](**twin[1]))
        result = self._black_box(call, written)
        if _agree(expected, written):
            self.tape.steps.pop()
            self._add(twin[0], operands, [*expected])
            for out, value in zip(written, expected, strict=True):
                self._add(COPY, {"self": self.view(out), "src": self.view(value)}, [out])
        return result

    def _black_box(self, call: AtenCall, written: list[Tensor]) -> Any:
        box, tensors = BlackBox(call, written), call.tensors
        operands = {"operands": list(map(self.view, tensors))}
        state = None
        if call.func.namespace != "aten" or may_draw(call.func, call.named):
            own = items_in((*call.args, *call.kwargs.values()), torch.Generator)
            state = RandomState([*own, *call.devices])
        result = call.run()
        if state and state.has_moved():
            box.drew_from = state
            self.tape.draws = self.tape.set_specific = True
        self._step(box, f"{call.func.namespace}::{call.name}", operands, box.outs(tensors, result))
        return result

    def _batch_norm(self, call: AtenCall, statistics: list[Tensor]) -> Any:
        """It updates the running statistics, although its schema does not say so."""
        functional = aten._native_batch_norm_legit_functional.default
        *results, mean, variance = self.on_call(replace(call, func=functional))
        for pair in zip(statistics, (mean, variance), strict=True):
            self.on_call(replace(call, func=aten.copy_.default, args=pair))
        return tuple(results)

    def _is_known(self, tensor: Tensor) -> bool:
        return dispatch.is_zero_tensor(tensor) or self.storages.number(tensor) is not None

    def _add(self, op: Any, args: Args, outs: Outs) -> None:
        for single, its_args, its_outs in list(_one_by_one(op, args, outs)) or [(op, args, outs)]:
            self._step(single, op_name(single), its_args, its_outs)

    def _step(self, op: Any, name: str, args: Args, outs: Outs) -> None:
        written = tuple(None if out is None else self.view(out, known=True) for out in outs)
        self._computed.update(out.storage for out in written if out)
        step = Step(op, name, args, written, self._source, self._backward)
        precision = precision_now(step, self.tape.on_accelerator)
        self.tape.steps.append(replace(step, precision=precision) if precision else step)


def _outs(result: Any) -> Outs:
    return [leaf if isinstance(leaf, Tensor) else None for leaf in tree_leaves(result)]


@cache
def _returns_tensors(func: Any) -> bool:
    return any("Tensor" in str(result.type) for result in dispatch.schema_of(func).returns)


@cache
def _overloads(name: str) -> list[Any]:
    """The overloads of an ATen op that write to no argument."""
    packet = getattr(aten, name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return [overload for overload in overloads if not dispatch.schema_of(overload).is_mutable]


def _functional_twin(func: Any, named: Args) -> tuple[Any, Args] | None:
    """The overload that returns what `func` writes in place or to `out=`, with its arguments."""
    name = op_name(func)
    name = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    wanted = [(a.name, str(a.type)) for a in dispatch.parameters_of(func) if not a.is_out]
    for overload in _overloads(name):
        if [(a.name, str(a.type)) for a in dispatch.parameters_of(overload)] == wanted:
            args = {name: named[name] for name, _ in wanted if name in named}
            if name in _COMPUTE_IN_OUT_DTYPE and "out" in named and args.get("dtype") is None:
                args["dtype"] = named["out"].dtype
            return overload, args
    return None


def _one_by_one(op: Any, args: Args, outs: Outs) -> Iterator[tuple[Any, Args, Outs]]:
    """A foreach op as the plain op on each of its tensors, if ATen has one that takes the same."""
    name = op_name(op)
    if not name.startswith("_foreach_") or not outs:
        return
    given = [args.get(a.name, a.default_value) for a in dispatch.parameters_of(op)]
    given = [value for value in given if value is not None]
    calls = [[v[n] if isinstance(v, list) else v for v in given] for n in range(len(outs))]
    kinds = ["Tensor" if isinstance(value, StorageView) else "number" for value in calls[0]]
    for single in _overloads(name.removeprefix("_foreach_")):
        parameters = dispatch.parameters_of(single)
        taken, left = parameters[: len(kinds)], parameters[len(kinds) :]
        if [str(p.type) for p in taken] == kinds and all(p.has_default_value() for p in left):
            for values, out in zip(calls, outs, strict=True):
                yield single, {p.name: v for p, v in zip(taken, values, strict=True)}, [out]
            return


def _agree(expected: list[Tensor], outs: list[Tensor]) -> bool:
    """An `out=` of another dtype can change what is computed, not only how it is stored."""
    return len(expected) == len(outs) and all(
        a.shape == b.shape and identical(comparable(a.to(b.dtype)), comparable(b)).all()
        for a, b in zip(expected, outs, strict=True)
    )
