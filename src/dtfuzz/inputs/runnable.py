"""A program as a live Python function, with tensors to call it on."""

from __future__ import annotations

import itertools
import linecache
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F

from dtfuzz.inputs.dtypes import DTYPES, TORCH_DTYPES
from dtfuzz.program import source
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import Input, Layout, Program, Role, Scalar, Tensor

Values = Mapping[str, torch.Tensor]  # contiguous CPU tensors, by input name
_serial = itertools.count()
_SOURCES_KEPT = 4096


@cache
def evaluator(template: str, holes: int) -> Callable[..., Any]:
    """One of the catalogue's or the renderer's own templates, as a function of its holes."""
    names = [f"a{n}" for n in range(holes)]
    text = f"lambda {', '.join(names)}: {template.format(*names)}"
    return eval(text, {"torch": torch, "F": F})  # type: ignore[no-any-return]


def load(program: Program, device: str) -> Any:
    """The program's `fn`. Each has a file name of its own, as Dynamo remembers functions by it."""
    namespace: dict[str, Any] = {"torch": torch, "F": F}
    text, serial = source.function(program), next(_serial)
    # Dynamo treats a function that has no source as a library's, and traces it another way.
    linecache.cache[_file(serial)] = (len(text), None, text.splitlines(True), _file(serial))
    linecache.cache.pop(_file(serial - _SOURCES_KEPT), None)
    exec(compile(text, _file(serial), "exec"), namespace)
    fn = namespace["fn"]
    for tensor in program.captured:
        value = placed(tensor, own_values(tensor), device)
        if tensor.role is Role.BUFFER:
            fn.register_buffer(tensor.name, value)
        elif tensor.role is Role.PARAMETER:
            fn.register_parameter(tensor.name, torch.nn.Parameter(value, requires_grad=False))
        else:
            setattr(fn, tensor.name, value)
    return fn


def _file(serial: int) -> str:
    return f"program_{serial}.py"


def own_values(tensor: Tensor) -> torch.Tensor:
    dtype = tensor.dtype
    fitted = [dtype.fit(value) for value in tensor.values[: tensor.numel] or (0,)]
    pattern = torch.tensor(fitted, dtype=TORCH_DTYPES[dtype])
    tiled = pattern.repeat(math.ceil(tensor.numel / len(pattern)))
    return tiled[: tensor.numel].reshape(tensor.shape)


def placed(tensor: Tensor, values: torch.Tensor, device: str) -> torch.Tensor:
    """A fresh tensor with these values, laid out as the reproducer would lay it out."""
    result = values.to("cpu" if tensor.on_cpu else device, copy=True)
    if tensor.layout is not Layout.CONTIGUOUS:
        result = evaluator(source.LAYOUTS[tensor.layout], 2)(result, tensor.shape)
    return result.requires_grad_() if tensor.requires_grad else result


def arguments(
    inputs: tuple[Input, ...], device: str, values: Values | None = None
) -> tuple[Any, ...]:
    """Fresh arguments, holding `values` or else the inputs' own."""
    made: dict[str, Any] = {}
    for item in inputs:
        if isinstance(item, Scalar):
            made[item.name] = item.value
        elif item.alias_of is not None:
            made[item.name] = made[item.alias_of].view_as(made[item.alias_of])
        else:
            content = own_values(item) if values is None else values[item.name]
            made[item.name] = placed(item, content, device)
    return tuple(made.values())


def calls(program: Program, device: str) -> list[tuple[Any, ...]]:
    """Arguments for the earlier call, if there is one, and for the call that counts."""
    earlier = [tuple(map(source.as_earlier, program.arguments))] * program.has_earlier_call
    return [arguments(inputs, device) for inputs in (*earlier, program.arguments)]


def with_values(program: Program, values: Values) -> Program:
    def filled(item: Input) -> Input:
        if isinstance(item, Scalar) or item.name not in values:
            return item
        return replace(item, values=tuple(values[item.name].flatten().tolist()))

    return replace(program, inputs=tuple(map(filled, program.inputs)))


def intermediates(program: Program, device: str = "cpu") -> dict[str, Tensor]:
    """What eager computes at each node, as an input that could stand in for it.

    The nodes after one that eager rejects are left out.
    """
    seen: dict[str, Tensor] = {}
    live: dict[str, Any] = dict(
        zip((i.name for i in program.inputs), arguments(program.inputs, device), strict=True)
    )
    scope = {"torch": torch, "F": F}
    autocast = TORCH_DTYPES[program.autocast] if program.autocast else None
    with torch.autocast(torch.device(device).type, autocast, enabled=autocast is not None):
        for node in program.nodes:
            try:
                live[node.name] = value = eval(source.expression(node), scope, live)
            except Exception:
                break
            seen[node.name] = Tensor(
                node.name,
                DTYPES.get(value.dtype, DType.FP32),
                tuple(value.shape),
                tuple(value.flatten().tolist()),
                requires_grad=value.requires_grad,
                on_cpu=value.device.type != torch.device(device).type,
            )
    return seen
