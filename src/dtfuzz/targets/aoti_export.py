"""Export a function through `torch.export`, once for each kind of call that it gets."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from dtfuzz.capture.copies import tensors_in
from dtfuzz.errors import first_line
from dtfuzz.targets.base import Function, MachineFault, Unit, Unsupported

Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class Export:
    program: torch.export.ExportedProgram
    example: Arguments
    serves: list[Hashable]  # the `call_key` of each call that it is valid for


class _Module(torch.nn.Module):
    def __init__(self, fn: Function) -> None:
        super().__init__()
        self.fn = fn

    def forward(self, *args: Any) -> Any:
        return self.fn(*args)


def call_key(args: Arguments) -> Hashable:
    """What a compiled model takes for granted about its arguments, and never checks."""
    return tuple(
        (leaf.dtype, leaf.shape, leaf.stride()) if isinstance(leaf, torch.Tensor) else repr(leaf)
        for leaf in tree_leaves(args)
    )


def export_calls(unit: Unit) -> Sequence[Export]:
    """Python scalars are baked in, so calls that differ in one need an export each."""
    exports: list[Export] = []
    for args in reversed(unit.calls):
        if any(tensor.requires_grad for tensor in tensors_in(args)):
            raise Unsupported("AOTInductor compiles no backward pass")
        export = next((e for e in exports if unit.dynamic and _admits(e, args)), None)
        if export is not None:
            export.serves.append(call_key(args))
        elif not any(call_key(args) in export.serves for export in exports):
            exports.append(Export(_export(unit, args), args, [call_key(args)]))
    return exports


def _export(unit: Unit, args: Arguments) -> torch.export.ExportedProgram:
    module = unit.fn if isinstance(unit.fn, torch.nn.Module) else _Module(unit.fn)
    shapes: Any = torch.export.ShapesCollection()
    for tensor in tensors_in(args):
        shapes[tensor] = dict.fromkeys(range(tensor.dim()), torch.export.Dim.AUTO)
    try:
        with torch.no_grad():
            return torch.export.export(
                module, args, dynamic_shapes=shapes if unit.dynamic else None
            )
    except (MemoryError, OSError) as error:
        raise MachineFault(f"export failed: {error!r}") from error
    except Exception as error:
        raise Unsupported(f"export refused it: {first_line(error)}") from error


def _admits(export: Export, args: Arguments) -> bool:
    # The exported module checks sizes and scalars, but not strides.
    if not all(tensor.is_contiguous() for tensor in tensors_in((export.example, args))):
        return False
    if _scalars(export.example) != _scalars(args):
        return False
    try:
        copy.deepcopy(export.program.module())(*copy.deepcopy(args))
    except Exception:
        return False
    return True


def _scalars(args: Arguments) -> list[str]:
    return [repr(leaf) for leaf in tree_leaves(args) if not isinstance(leaf, torch.Tensor)]
