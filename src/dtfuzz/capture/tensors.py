"""Describe a real tensor as a program's input."""

from __future__ import annotations

from dataclasses import replace

import torch

from dtfuzz.capture.files import BadFile
from dtfuzz.inputs.dtypes import DTYPES, identical
from dtfuzz.ops import CATALOGUE
from dtfuzz.ops.spec import Lead, Other
from dtfuzz.program import edit
from dtfuzz.program.graph import Domain, Layout, Program, Ref, Role, Tensor
from dtfuzz.program.validate import MAX_ELEMENTS

MAX_VALUES = 2**14  # kept of one tensor, and repeated beyond: each is rendered as source text
_MAX_PERIODS_TRIED = 256


def describe(name: str, tensor: torch.Tensor, role: Role = Role.ARGUMENT) -> Tensor:
    if tensor.dtype not in DTYPES or tensor.layout != torch.strided:
        raise BadFile(f"a program cannot hold a {tensor.layout} tensor of {tensor.dtype}")
    if tensor.numel() > MAX_ELEMENTS:
        raise BadFile(f"a tensor has over {MAX_ELEMENTS:,} elements")
    flat = tensor.detach().cpu().flatten()[:MAX_VALUES]
    return Tensor(
        name=name,
        dtype=DTYPES[tensor.dtype],
        shape=tuple(tensor.shape),
        values=tuple(flat[: _period(flat)].tolist()),
        layout=_layout(tensor),
        role=role,
        requires_grad=tensor.requires_grad and role is Role.ARGUMENT,
    )


def same_window(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.numel() > 0 and a.dtype == b.dtype and a.is_set_to(b)


def with_domains(program: Program) -> Program:
    """Mark indices, signs and the like by the slots they fill, so that new values stay valid."""
    tensors = {tensor.name: tensor for tensor in program.tensors}
    for node in program.nodes:
        for slot, arg in zip(CATALOGUE[node.op].slots, node.args, strict=False):
            tensor = tensors.get(arg.name) if isinstance(arg, Ref) else None
            if tensor and isinstance(slot, Lead | Other) and slot.domain is not Domain.ANY:
                is_index = slot.domain is Domain.INDEX
                limit = int(max((0, *tensor.values))) + 1 if is_index else 0
                program = edit.with_input(program, replace(tensor, domain=slot.domain, limit=limit))
    return program


def _period(flat: torch.Tensor) -> int:
    """The length of the shortest run of values that, repeated, gives them all."""
    starts = identical(flat[1:], flat[:1]).nonzero().flatten()[:_MAX_PERIODS_TRIED] + 1
    periods = (n for n in starts.tolist() if identical(flat[n:], flat[:-n]).all())
    return next(periods, len(flat))


def _layout(tensor: torch.Tensor) -> Layout:
    if tensor.dim() == 0 or tensor.is_contiguous():
        return Layout.CONTIGUOUS
    if tensor.stride(-1) == 0:
        return Layout.EXPANDED
    return Layout.TRANSPOSED if tensor.dim() > 1 and tensor.stride(-2) == 1 else Layout.SLICED
