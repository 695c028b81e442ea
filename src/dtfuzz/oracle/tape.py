"""Record the ATen ops of one eager call, forward and backward.

A tensor is recorded as a window on a storage. Views then need no steps of their own, and aliasing
and mutation come out right without functionalisation, which can change a dtype.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from dtfuzz.capture.observe import Key, Results, Subject, observe
from dtfuzz.capture.recorder import AtenCall, recording
from dtfuzz.inputs.dtypes import DTYPES, identical

Args = dict[str, Any]  # an op's arguments, by their names in its schema
aten = torch.ops.aten
COPY = aten.copy.default
_KERNELS: dict[tuple[str, object], str] = {
    ("bucketize", None): "searchsorted",
    ("div", "floor"): "floor_divide",
    ("div", "trunc"): "div_trunc",
    ("rsub", None): "sub",
}
_CASTS = {"copy": "src", "_to_copy": "self"}
_COMPUTE_IN_OUT_DTYPE = frozenset({"sum", "nansum", "mean", "prod", "cumsum", "cumprod"})


class Untraceable(Exception):
    pass


@dataclass(frozen=True)
class Window:
    storage: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int


@dataclass(frozen=True, eq=False)
class Step:
    """One functional op. A mutation is recorded as such an op, then a `copy` into its target."""

    op: Any  # an OpOverload; None when the results cannot be recomputed
    name: str
    args: Args  # with a Window for each tensor
    outs: tuple[Window | None, ...]
    source: str | None  # the user's line; for a backward op, that of its forward op
    backward: bool

    @property
    def kernel_name(self) -> str:
        return kernel_of(self.name, self.args)

    @property
    def cast_source(self) -> Window | None:
        """What it converts or copies, if that is all it does."""
        return self.args[_CASTS[self.name]] if self.name in _CASTS else None


@dataclass
class Tape:
    steps: list[Step] = field(default_factory=list)
    storages: list[tuple[torch.dtype, int]] = field(default_factory=list)  # with their lengths
    inputs: dict[int, int] = field(default_factory=dict)  # storage -> position in the arguments
    constants: dict[int, torch.Tensor] = field(default_factory=dict)  # storage -> its contents
    results: dict[Key, Window] = field(default_factory=dict)
    values: Results = field(default_factory=dict)  # what the recorded call itself gave
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    set_specific: bool = False  # it holds random draws or values that were read into Python
    reads_computed: bool = False  # Python read a value that rounding could have changed

    @property
    def on_accelerator(self) -> bool:
        return self.device.type != "cpu"


def kernel_of(op: str, args: dict[str, Any]) -> str:
    """One name for each of ATen's kernels: `div` has three, and some ops share one."""
    return _KERNELS.get((op, args.get("rounding_mode")), op)


def record(subject: Subject, input_set: int) -> Tape:
    args = subject.arguments(input_set)
    builder = _TapeBuilder()
    tape = builder.tape
    for position, arg in enumerate(tree_leaves(args)):
        if isinstance(arg, torch.Tensor):
            tape.inputs.setdefault(builder.window(arg, known=True).storage, position)
    with recording(builder.on_call, builder.note_read):
        tape.values = observe(subject.fn, args, subject.random_incoming_grad)
    for key, value in tape.values.items():
        if isinstance(value, torch.Tensor):
            tape.results[key] = builder.window(value)
            tape.values[key] = value.detach()  # the subject may reuse the object for its next set
    tape.storages = [(t.dtype, _length(t)) for t in builder.owners]
    return tape


def contents(tensor: torch.Tensor) -> torch.Tensor:
    """The whole storage under `tensor`, flat."""
    return tensor.detach().as_strided((_length(tensor),), (1,), 0)


def windows(value: Any) -> list[Window]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, Window)]


def map_items(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to an argument, or to the items of a list argument, of this kind."""
    if isinstance(value, list | tuple):
        return [change(item) if isinstance(item, kind) else item for item in value]
    return change(value) if isinstance(value, kind) else value


def _length(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


class _TapeBuilder:
    def __init__(self) -> None:
        self.tape = Tape()
        self.owners: list[torch.Tensor] = []  # kept alive, so that no address is used twice
        self._call: AtenCall
        self._storages: dict[int, int] = {}
        self._computed: set[int] = set()

    def window(self, tensor: torch.Tensor, known: bool = False) -> Window:
        """A storage seen for the first time is a constant, unless it is `known` to be written."""
        if tensor.dtype not in DTYPES or tensor.layout != torch.strided or tensor.is_neg():
            raise Untraceable(f"no error bounds for a {tensor.layout} tensor of {tensor.dtype}")
        if tensor._is_zerotensor():
            tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
        if tensor.device.type != "cpu":
            self.tape.device = tensor.device
        address = tensor.untyped_storage()._cdata
        if address not in self._storages:
            self._storages[address] = len(self.owners)
            if not known:
                self.tape.constants[len(self.owners)] = contents(tensor).to("cpu", copy=True)
            self.owners.append(tensor)
        geometry = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        return Window(self._storages[address], tensor.dtype, *geometry)

    def note_read(self, tensor: torch.Tensor) -> None:
        self.tape.set_specific = True
        storage = self._storages.get(tensor.untyped_storage()._cdata)
        self.tape.reads_computed |= storage in self._computed

    def on_call(self, call: AtenCall) -> Any:
        self._call, func, args, kwargs = call, call.func, call.args, call.kwargs
        if call.is_higher_order:
            raise Untraceable(f"no error bound for {func}")
        # Ops on autograd's symbolic zeros work out their result's shape on meta tensors.
        on_meta = any(t is not None and t.is_meta for t in _tensors(args)) or "meta" in str(
            kwargs.get("device")
        )
        if on_meta or func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        schema = func._schema.arguments
        named = call.named
        if func is aten.native_batch_norm.default and named["training"]:
            statistics = [named["running_mean"], named["running_var"]]
            if all(tensor is not None for tensor in statistics):
                return self._batch_norm(call, statistics)
        operands = self._operands(named)
        written = [a.name for a in schema if a.alias_info and a.alias_info.is_write]
        training = next(
            (named.get(a.name, a.default_value) for a in schema if a.name == "training"), True
        )
        if not training:
            written = [name for name in written if name != "noise"]  # rrelu then leaves it alone
        is_random = torch.Tag.nondeterministic_seeded in func.tags and training
        twin = _functional_twin(func, named) if written and not is_random else None
        expected = twin and _tensors(twin[0](**twin[1]))
        result = func(*args, **kwargs)
        outs = _tensors([named[name] for name in written] if written else result)
        if is_random:
            self._keep_draw(outs)
        elif func is aten.copy_.default:
            self._add(COPY, operands, outs)
        elif twin and expected and _agree(expected, outs):
            self._add(twin[0], self._operands(twin[1]), expected)
            for out, value in zip(outs, expected, strict=True):
                self._add(COPY, self._operands({"self": out, "src": value}), [out])
        elif written:
            self._add(None, operands, outs + _tensors(result), func.overloadpacket.__name__)
        elif not any(out is not None for out in outs):
            for tensor in filter(torch.is_tensor, _tensors(list(named.values()))):
                self.note_read(tensor)
        elif not all(out is None or self._is_known(out) for out in outs):
            self._add(func, operands, outs)
        return result

    def _batch_norm(self, call: AtenCall, statistics: list[torch.Tensor]) -> Any:
        """It updates the running statistics, although its schema does not say so."""
        functional = aten._native_batch_norm_legit_functional.default
        *results, mean, variance = self.on_call(replace(call, func=functional))
        for pair in zip(statistics, (mean, variance), strict=True):
            self.on_call(replace(call, func=aten.copy_.default, args=pair))
        return tuple(results)

    def _is_known(self, tensor: torch.Tensor) -> bool:
        return tensor._is_zerotensor() or tensor.untyped_storage()._cdata in self._storages

    def _operands(self, named: dict[str, Any]) -> dict[str, Any]:
        return {name: map_items(value, torch.Tensor, self.window) for name, value in named.items()}

    def _keep_draw(self, outs: list[torch.Tensor | None]) -> None:
        self.tape.set_specific = True
        for out in outs:
            if out is not None:
                source = self.window(out.clone())
                self._add(COPY, {"self": self.window(out, known=True), "src": source}, [out])

    def _add(
        self, op: Any, args: dict[str, Any], outs: list[torch.Tensor | None], name: str = ""
    ) -> None:
        written = tuple(None if out is None else self.window(out, known=True) for out in outs)
        self._computed.update(out.storage for out in written if out)
        name = name or op.overloadpacket.__name__
        self.tape.steps.append(
            Step(op, name, args, written, self._call.source, self._call.backward)
        )


def _tensors(value: Any) -> list[torch.Tensor | None]:
    return [leaf if isinstance(leaf, torch.Tensor) else None for leaf in tree_leaves(value)]


def _functional_twin(func: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
    """The overload that returns what `func` writes in place or to `out=`, with its arguments."""
    name = func.overloadpacket.__name__
    name = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, func.namespace), name, None)
    wanted = [(a.name, str(a.type)) for a in func._schema.arguments if not a.is_out]
    for overload in (getattr(packet, n) for n in packet.overloads()) if packet else ():
        offered = [(a.name, str(a.type)) for a in overload._schema.arguments]
        if offered == wanted and not overload._schema.is_mutable:
            args = {name: named[name] for name, _ in wanted if name in named}
            if name in _COMPUTE_IN_OUT_DTYPE and "out" in named and args.get("dtype") is None:
                args["dtype"] = named["out"].dtype
            return overload, args
    return None


def _agree(expected: list[torch.Tensor | None], outs: list[torch.Tensor | None]) -> bool:
    """An `out=` of another dtype can change what is computed, not only how it is stored."""
    return len(expected) == len(outs) and all(
        a is not None and b is not None and a.shape == b.shape and identical(a.to(b.dtype), b).all()
        for a, b in zip(expected, outs, strict=True)
    )
