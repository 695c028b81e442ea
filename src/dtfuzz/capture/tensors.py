"""The inputs of a captured program: real tensors, with their layouts and who shares memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from dtfuzz.capture.files import BadFile
from dtfuzz.dtypes import Domain
from dtfuzz.inputs import runnable
from dtfuzz.inputs.describe import MAX_VALUES, describe, is_describable
from dtfuzz.inputs.dtypes import DTYPES, identical
from dtfuzz.inputs.overlap import significant_strides
from dtfuzz.ops import op_of
from dtfuzz.ops.spec import Lead, Other
from dtfuzz.program import edit
from dtfuzz.program.graph import Input, Layout, Literal, Program, Ref, Role, Scalar, Tensor

_MAX_PERIODS_TRIED = 256
_ALIGNMENT = 16  # elements; a window keeps its offset modulo this, and so its alignment


@dataclass(frozen=True)
class _Window:
    """An input as the call found it."""

    tensor: Tensor  # without values
    stride: tuple[int, ...]
    offset: int

    @property
    def end(self) -> int:
        return (
            self.offset
            + 1
            + sum((n - 1) * s for n, s in zip(self.tensor.shape, self.stride, strict=True))
        )


class Inputs:
    """The arguments of a call, and then each tensor that it reaches in some other way."""

    def __init__(self, fn: Callable[..., Any], arguments: list[Any]) -> None:
        self.names: dict[int, str] = {}  # by the identity of a tensor
        self._pairs: dict[int, str] = {}  # likewise, of the real views of complex tensors
        self.learning: list[torch.Tensor] = []
        self._buffers = list(fn.buffers()) if isinstance(fn, torch.nn.Module) else []
        self._items: list[Scalar | _Window] = []
        self._kept: list[torch.Tensor] = []
        self._memory: dict[object, torch.Tensor] = {}  # flat, as it was when first seen
        self._users: dict[object, list[_Window]] = defaultdict(list)
        devices = [arg.device.type for arg in arguments if isinstance(arg, torch.Tensor)]
        self.device = next((device for device in devices if device != "cpu"), "cpu")
        for arg in arguments:
            if isinstance(arg, torch.Tensor):
                self.add(arg, Role.ARGUMENT)
            elif isinstance(arg, int | float):
                self._items.append(Scalar(f"a{len(self._items)}", arg))

    @property
    def anchor(self) -> str | None:
        """A tensor that is on the device."""
        tensors = (item.tensor for item in self._items if isinstance(item, _Window))
        return next((tensor.name for tensor in tensors if not tensor.on_cpu), None)

    def number(self, value: int | float) -> Ref | Literal:
        """The argument that has this value, if one has: a trace cannot tell where it came from."""
        scalars = (item for item in self._items if isinstance(item, Scalar))
        return next((Ref(s.name) for s in scalars if repr(s.value) == repr(value)), Literal(value))

    def add(self, value: torch.Tensor, role: Role | None = None) -> str:
        """A complex tensor becomes an input of pairs."""
        if value.is_complex():
            if role or id(value) not in self._pairs:
                pairs = torch.view_as_real(value.detach().resolve_conj())
                self._pairs[id(value)] = self.add(pairs.requires_grad_(value.requires_grad), role)
                self._kept.append(value)
            return self._pairs[id(value)]
        if not is_describable(value):
            raise BadFile(f"a program cannot take a {value.layout} tensor of {value.dtype}")
        if role is None:
            is_buffer = any(value is buffer for buffer in self._buffers)
            is_parameter = isinstance(value, torch.nn.Parameter)
            role = Role.PARAMETER if is_parameter else Role.BUFFER if is_buffer else Role.ATTRIBUTE
        stays = self.device != "cpu" or role is Role.ATTRIBUTE  # `Module.to` leaves those behind
        tensor = Tensor(
            f"a{len(self._items)}",
            DTYPES[value.dtype],
            tuple(value.shape),
            role=role,
            on_cpu=value.is_cpu and not value.dim() and stays,
            requires_grad=value.requires_grad,
        )
        window = _Window(tensor, value.stride(), int(value.storage_offset()))
        storage = value.untyped_storage()
        key = (storage.data_ptr(), value.dtype) if value.numel() else tensor.name
        if key not in self._memory:
            flat = value.detach().as_strided((storage.nbytes() // value.element_size(),), (1,), 0)
            self._memory[key] = flat.clone() if value.numel() <= MAX_VALUES else flat
        self._users[key].append(window)
        self._items.append(window)
        self._kept.append(value)
        if value.requires_grad and id(value) not in self.names:
            self.learning.append(value)
        self.names.setdefault(id(value), tensor.name)
        return tensor.name

    def described(self, learns: bool, written: Collection[str]) -> tuple[Input, ...]:
        """A captured tensor that is `written` is a buffer, so that each run starts it afresh."""
        made: dict[str, Tensor] = {}
        for n, (key, windows) in enumerate(self._users.items()):
            made |= {t.name: t for t in _laid_out(f"m{n}", self._memory[key], windows)}
        for name, tensor in made.items():
            learning = learns and tensor.requires_grad
            is_state = name in written and tensor.role in (Role.ATTRIBUTE, Role.PARAMETER)
            role = Role.BUFFER if is_state and not learning else tensor.role
            made[name] = replace(tensor, role=role, requires_grad=learning)
        storages = [tensor for tensor in made.values() if tensor.role is Role.STORAGE]
        return (
            *storages,
            *(made[i.tensor.name] if isinstance(i, _Window) else i for i in self._items),
        )


def _laid_out(name: str, memory: torch.Tensor, windows: list[_Window]) -> Iterator[Tensor]:
    """By a named layout where one fits, since that can change size. Otherwise as windows."""
    first, *others = windows
    tensor = first.tensor
    twins = (
        w
        for w in others
        if (w.tensor.shape, w.stride, w.offset) == (tensor.shape, first.stride, first.offset)
    )
    is_one = [w for w in twins if w.tensor.role is tensor.role is Role.ARGUMENT] == others
    if is_one and (layout := _layout(first)):
        yield _holding(
            replace(tensor, layout=layout),
            memory.as_strided(tensor.shape, first.stride, first.offset),
        )
        yield from (replace(twin.tensor, alias_of=tensor.name) for twin in others)
        return
    start = min(window.offset for window in windows) // _ALIGNMENT * _ALIGNMENT
    used = memory[start : max(window.end for window in windows)]
    yield _holding(Tensor(name, tensor.dtype, tuple(used.shape), role=Role.STORAGE), used)
    for window in windows:
        yield replace(
            window.tensor, alias_of=name, stride=window.stride, offset=window.offset - start
        )


def _layout(window: _Window) -> Layout | None:
    shape = window.tensor.shape
    if not shape or 0 in shape:
        return Layout.CONTIGUOUS
    wanted = significant_strides(torch.empty_strided(shape, window.stride, device="meta"))
    for layout in (layout for layout in Layout if len(shape) >= layout.min_rank):
        blank = torch.empty(shape, device="meta")
        made = runnable.laid_out(blank, layout)
        if (significant_strides(made), made.storage_offset()) == (
            wanted,
            window.offset % _ALIGNMENT,
        ):
            return layout
    return None


def _holding(tensor: Tensor, value: torch.Tensor) -> Tensor:
    described = describe(tensor.name, value)
    if described.recipe:
        return replace(tensor, recipe=described.recipe)
    comparable = value.double() if value.is_floating_point() else value  # as fp8 is not
    return replace(tensor, values=described.values[: _period(comparable.flatten())])


def _period(flat: torch.Tensor) -> int:
    """The length of the shortest run of values that, repeated, gives them all."""
    starts = identical(flat[1:], flat[:1]).nonzero().flatten()[:_MAX_PERIODS_TRIED] + 1
    periods = (n for n in starts.tolist() if identical(flat[n:], flat[:-n]).all())
    return next(periods, len(flat))


def with_domains(program: Program) -> Program:
    """Mark indices, signs and the like by the slots they fill, so that new values stay valid."""
    tensors = {tensor.name: tensor for tensor in program.tensors}
    for node in program.nodes:
        for slot, arg in zip(op_of(node.op).slots, node.args, strict=False):
            tensor = tensors.get(arg.name) if isinstance(arg, Ref) else None
            if tensor and isinstance(slot, Lead | Other) and slot.domain is not Domain.ANY:
                is_index = slot.domain is Domain.INDEX
                limit = int(max((0, *tensor.values))) + 1 if is_index else 0
                program = edit.with_input(program, replace(tensor, domain=slot.domain, limit=limit))
    return program
