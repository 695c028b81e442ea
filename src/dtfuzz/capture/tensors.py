"""The inputs of a captured program: real tensors, with their layouts and who shares memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from dtfuzz.capture.files import BadFile
from dtfuzz.capture.storages import Snapshot, Storages, StorageView, contents
from dtfuzz.dtypes import Domain
from dtfuzz.inputs import runnable
from dtfuzz.inputs.describe import describe, is_describable
from dtfuzz.inputs.dtypes import DTYPES, identical
from dtfuzz.inputs.overlap import significant_strides
from dtfuzz.ops import op_of
from dtfuzz.ops.spec import Lead, Other
from dtfuzz.program import edit
from dtfuzz.program.graph import Input, Layout, Literal, Program, Ref, Role, Scalar, Tensor

_MAX_PERIODS_TRIED = 256
_ALIGNMENT = 16  # elements; a view keeps its offset modulo this, and so its alignment


@dataclass(frozen=True)
class _Found:
    """A tensor input as the call found it."""

    tensor: Tensor  # without values or layout
    view: StorageView
    first: Snapshot


class Inputs:
    """The arguments of a call, and then each tensor that it reaches in some other way."""

    def __init__(
        self, fn: Callable[..., Any], arguments: list[Any], storages: Storages | None = None
    ) -> None:
        """With the `storages` of a trace, each input is described as the trace first saw it."""
        self.storages = storages or Storages()
        self.names: dict[int, str] = {}  # by the identity of a tensor
        self._pairs: dict[int, str] = {}  # likewise, of the real views of complex tensors
        self._buffers = list(fn.buffers()) if isinstance(fn, torch.nn.Module) else []
        self._items: list[Scalar | _Found] = []
        devices = [arg.device.type for arg in arguments if isinstance(arg, torch.Tensor)]
        self.device = next((device for device in devices if device != "cpu"), "cpu")
        for arg in arguments:
            if isinstance(arg, torch.Tensor):
                self.add(arg, Role.ARGUMENT)
            elif isinstance(arg, int | float):
                self._items.append(Scalar(f"a{len(self._items)}", arg))

    @property
    def _found(self) -> list[_Found]:
        return [item for item in self._items if isinstance(item, _Found)]

    @property
    def any_requires_grad(self) -> bool:
        return any(found.tensor.requires_grad for found in self._found)

    @property
    def anchor(self) -> str | None:
        """The name of a tensor that is on the device, from which the program learns the device."""
        return next((found.tensor.name for found in self._found if not found.tensor.on_cpu), None)

    def number(self, value: int | float) -> Ref | Literal:
        """The argument that has this value, if one has: a trace cannot tell where it came from."""
        scalars = (item for item in self._items if isinstance(item, Scalar))
        return next((Ref(s.name) for s in scalars if repr(s.value) == repr(value)), Literal(value))

    def add(self, given: torch.Tensor, role: Role | None = None) -> str:
        """Make it an input, and return its name. A complex tensor becomes an input of pairs."""
        first = self.storages.first_seen(given)
        value = first.tensor
        if value.is_complex():
            if role or id(given) not in self._pairs:
                pairs = torch.view_as_real(value.resolve_conj())
                self._pairs[id(given)] = self.add(pairs.requires_grad_(first.requires_grad), role)
            return self._pairs[id(given)]
        if not is_describable(value):
            raise BadFile(f"a program cannot take a {value.layout} tensor of {value.dtype}")
        if role is None:
            is_buffer = any(given is buffer for buffer in self._buffers)
            is_parameter = isinstance(given, torch.nn.Parameter)
            role = Role.PARAMETER if is_parameter else Role.BUFFER if is_buffer else Role.ATTRIBUTE
        stays = self.device != "cpu" or role is Role.ATTRIBUTE  # `Module.to` leaves those behind
        tensor = Tensor(
            f"a{len(self._items)}",
            DTYPES[value.dtype],
            tuple(value.shape),
            role=role,
            on_cpu=value.is_cpu and not value.dim() and stays,
            requires_grad=first.requires_grad,
        )
        self._items.append(_Found(tensor, first.view or self.storages.view(value), first))
        self.names.setdefault(id(given), tensor.name)
        return tensor.name

    def described(self, learns: bool, written: Collection[str]) -> tuple[Input, ...]:
        """A captured tensor that is `written` is a buffer, so that each run starts it afresh."""
        sharing: dict[object, list[_Found]] = defaultdict(list)
        for found in self._found:
            view, tensor = found.view, found.tensor
            sharing[(view.storage, view.dtype) if tensor.numel else tensor.name].append(found)
        made: dict[str, Tensor] = {}
        for n, group in enumerate(sharing.values()):
            made |= {tensor.name: tensor for tensor in _laid_out(f"m{n}", group)}
        for name, tensor in made.items():
            learning = learns and tensor.requires_grad
            is_state = name in written and tensor.role in (Role.ATTRIBUTE, Role.PARAMETER)
            role = Role.BUFFER if is_state and not learning else tensor.role
            made[name] = replace(tensor, role=role, requires_grad=learning)
        storages = [tensor for tensor in made.values() if tensor.role is Role.STORAGE]
        return (
            *storages,
            *(made[i.tensor.name] if isinstance(i, _Found) else i for i in self._items),
        )


def _laid_out(name: str, group: list[_Found]) -> Iterator[Tensor]:
    """Describe inputs that share a storage.

    A named layout is used where one fits, since it survives a change of size. Otherwise the storage
    becomes an input called `name`, and the others are views of it.
    """
    lead, *others = group
    tensor, value = lead.tensor, lead.first.tensor
    are_twins = all(
        other.view == lead.view and other.tensor.role is tensor.role is Role.ARGUMENT
        for other in others
    )
    if are_twins and (layout := _layout(lead.view)):
        yield _holding(replace(tensor, layout=layout), value)
        yield from (replace(twin.tensor, alias_of=tensor.name) for twin in others)
        return
    start = min(found.view.offset for found in group) // _ALIGNMENT * _ALIGNMENT
    used = contents(value)[start : max(found.view.end for found in group)]
    yield _holding(Tensor(name, tensor.dtype, tuple(used.shape), role=Role.STORAGE), used)
    for found in group:
        view = found.view
        yield replace(found.tensor, alias_of=name, stride=view.stride, offset=view.offset - start)


def _layout(view: StorageView) -> Layout | None:
    shape = view.shape
    if not shape or 0 in shape:
        return Layout.CONTIGUOUS
    wanted = significant_strides(torch.empty_strided(shape, view.stride, device="meta"))
    for layout in (layout for layout in Layout if len(shape) >= layout.min_rank):
        made = runnable.laid_out(torch.empty(shape, device="meta"), layout)
        is_aligned_alike = made.storage_offset() == view.offset % _ALIGNMENT
        if is_aligned_alike and significant_strides(made) == wanted:
            return layout
    return None


def _holding(tensor: Tensor, value: torch.Tensor) -> Tensor:
    described = describe(tensor.name, value)
    if described.recipe:
        return replace(tensor, recipe=described.recipe)
    return replace(tensor, values=described.values[: _period(value.flatten())])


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
