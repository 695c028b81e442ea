"""A program as a live Python function, with tensors to call it on."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import linecache
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from types import CodeType, ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from dtfuzz.dtypes import DType
from dtfuzz.inputs.autocast import autocast_contained
from dtfuzz.inputs.describe import MAX_VALUES, describe, is_describable
from dtfuzz.inputs.dtypes import TORCH_DTYPES
from dtfuzz.ops import op_of
from dtfuzz.program import source
from dtfuzz.program.graph import (
    LARGE,
    TF32,
    GradMode,
    Input,
    Layout,
    Node,
    Program,
    Role,
    Scalar,
    Tensor,
)
from dtfuzz.targets.private import dispatch

Values = Mapping[str, torch.Tensor]  # contiguous CPU tensors, by input name
_serial = itertools.count()
_SOURCES_KEPT = 4096
_MANY_VALUES = 256  # so many were computed, not written, and fit their type
_GLOBALS = {"torch": torch, "F": F, "checkpoint": checkpoint, "scan": dispatch.scan}
# To trace into a function, Dynamo imports the module that defines it. This one stands for them all.
_MODULE = sys.modules["dtfuzz_program"] = ModuleType("dtfuzz_program")
vars(_MODULE).update(_GLOBALS)


@cache
def evaluator(template: str, holes: int) -> Callable[..., Any]:
    """One of the catalogue's or the renderer's own templates, as a function of its holes."""
    names = [f"a{n}" for n in range(holes)]
    text = f"lambda {', '.join(names)}: {template.format(*names)}"
    return eval(text, dict(_GLOBALS))  # type: ignore[no-any-return]


def load(program: Program, device: str) -> Any:
    """The program's `fn`. Each has a file name of its own, as Dynamo remembers functions by it."""
    namespace, serial = _namespace(source.preludes(program)), next(_serial)
    linecache.cache.pop(f"program_{serial - _SOURCES_KEPT}.py", None)
    _execute(source.function(program), f"program_{serial}.py", namespace)
    fn = namespace["fn"]
    if program.captured:
        wanted = {name for tensor in program.captured for name in (tensor.name, tensor.alias_of)}
        held = make((item for item in program.inputs if item.name in wanted), device)
        for tensor in program.captured:
            hold = fn.register_buffer if tensor.role is Role.BUFFER else fn.__setattr__
            hold(tensor.name, held[tensor.name])
    return fn


def caller(program: Program, fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, or its compiled form, as a function of the program's arguments and then its state.

    State is then observed as arguments are, and each run can start from a fresh copy.
    """
    if not program.state and not program.switches and program.grad_mode is GradMode.ENABLED:
        return fn

    def call(*observed: Any) -> Any:
        count = len(program.arguments)
        for tensor, value in zip(program.state, observed[count:], strict=True):
            setattr(fn, tensor.name, value)
        with grad_mode(program):
            return fn(*observed[:count])

    return call


def missing_op(program: Program) -> str | None:
    """The first of its `torch.ops` overloads that this process does not have."""
    for name in (name for name in program.ops if op_of(name).is_overload):
        try:
            if not isinstance(operator.attrgetter(name)(torch.ops), dispatch.OpOverload):
                return name
        except AttributeError:
            return name
    return None


@contextlib.contextmanager
def grad_mode(program: Program) -> Iterator[None]:
    """What a caller sets around each call: the grad mode, and the program's switches."""
    with contextlib.ExitStack() as stack:
        if program.grad_mode is not GradMode.ENABLED:
            stack.enter_context(getattr(torch, program.grad_mode)())
        stack.enter_context(switched(program))
        yield


@contextlib.contextmanager
def switched(program: Program) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, key, value in program.switches:
            if f"{name}.{key}" == f"torch.{TF32}":
                matmul = torch.backends.cuda.matmul
                stack.callback(setattr, matmul, "allow_tf32", matmul.allow_tf32)
                matmul.allow_tf32 = value
            elif hasattr(module := importlib.import_module(name), key):
                stack.enter_context(module.patch({key: value}))
        yield


def own_values(tensor: Tensor, device: str = "cpu") -> torch.Tensor:
    """A fresh contiguous tensor."""
    if tensor.recipe:
        return eval(source.contents(tensor), {"torch": torch, "device": device})  # type: ignore[no-any-return]
    dtype, given = tensor.dtype, tensor.values[: tensor.numel] or (0,)
    # Fitting is slow. torch rounds a double to 16 bits in two steps, and only so can it differ.
    needs_fitting = not dtype.is_float or (dtype.bits < 32 and len(given) < _MANY_VALUES)
    fitted = [dtype.fit(value) for value in given] if needs_fitting else given
    pattern = torch.tensor(fitted, dtype=TORCH_DTYPES[dtype], device=device)
    tiled = pattern.repeat(math.ceil(tensor.numel / len(pattern)))
    shaped = tiled[: tensor.numel].reshape(tensor.shape)
    # A reproducer's `torch.full` is no view, and AOTAutograd looks at the base of aliased inputs.
    return shaped.clone() if len(given) == 1 else shaped


def laid_out(value: torch.Tensor, layout: Layout) -> Any:
    return evaluator(source.LAYOUTS[layout], 2)(value, value.shape)


def make(
    inputs: Iterable[Input], device: str, values: Values | None = None, bases: Values | None = None
) -> dict[str, Any]:
    """Fresh inputs, made as a reproducer makes them. They hold `values`, or else their own.

    `bases` holds tensors made before, which these may be windows on.
    """
    made: dict[str, Any] = {}
    for item in inputs:
        if isinstance(item, Scalar):
            made[item.name] = item.value
            continue
        if item.alias_of is None:
            where = "cpu" if item.on_cpu else device
            given = (values or {}).get(item.name)
            value = own_values(item, where) if given is None else given.to(where, copy=True)
            value = laid_out(value, item.layout)
        else:
            base = {**(bases or {}), **made}[item.alias_of]
            window = (item.shape, item.stride, item.offset)
            value = base.view_as(base) if item.stride is None else base.as_strided(*window)
        if item.role is Role.PARAMETER:
            value = torch.nn.Parameter(value, item.requires_grad)
        elif item.requires_grad and (item.alias_of is None or item.stride is not None):
            value = value.requires_grad_()
        if item.dynamic_dims:
            dispatch.mark_dynamic(value, list(item.dynamic_dims))
        made[item.name] = value
    return made


def arguments(program: Program, device: str, values: Values | None = None) -> tuple[Any, ...]:
    """Fresh inputs for the last call, as `caller` takes them."""
    made = make(_without_constants(program, program.inputs), device, values)
    return tuple(made[item.name] for item in program.observed)


def calls(program: Program, device: str) -> list[tuple[Any, ...]]:
    """The same for every call, in order. They share one state, which carries over."""
    last = arguments(program, device)
    state = last[len(program.arguments) :]
    made = (make(_without_constants(program, call), device) for call in program.calls[:-1])
    return [(*(call[item.name] for item in program.arguments), *state) for call in made] + [last]


def with_values(program: Program, values: Values) -> Program:
    def filled(item: Input) -> Input:
        if isinstance(item, Scalar) or item.name not in values:
            return item
        return replace(item, values=tuple(values[item.name].flatten().tolist()), recipe=None)

    return replace(program, inputs=tuple(map(filled, program.inputs)))


def step(program: Program, node: Node, live: dict[str, Any], device: str = "cpu") -> None:
    """Run one node of `program` in eager, on the values in `live`, and add its results there."""
    op = op_of(node.op)
    names = _namespace([op.prelude] if op.prelude and not op.means else [])
    text = source.statement(node, form=op.means)
    region = node.autocast or program.autocast
    autocast = TORCH_DTYPES[region] if region and region is not DType.FP32 else None
    with (
        autocast_contained(),
        torch.autocast(torch.device(device).type, autocast, enabled=autocast is not None),
        torch.set_grad_enabled(program.grad_mode is GradMode.ENABLED and not node.no_grad),
    ):
        exec(_compiled(text), names | {"device": device}, live)


def intermediates(program: Program) -> dict[str, Tensor]:
    """What eager computes at each node, as an input that could stand in for it.

    The nodes after one that eager rejects are left out.
    """
    seen: dict[str, Tensor] = {}
    most = MAX_VALUES if program.is_chain else LARGE
    live = make(program.inputs, "cpu")
    for node in program.nodes:
        try:
            step(program, node, live)
        except Exception:
            break
        for name in (name for name in node.results if is_describable(live[name])):
            seen[name] = describe(name, live[name], most)
    return seen


@lru_cache(maxsize=_SOURCES_KEPT)
def _compiled(statement: str) -> CodeType:
    return compile(statement, "<statement>", "exec")


def _without_constants(program: Program, inputs: tuple[Input, ...]) -> list[Input]:
    constants = {t.name for t in program.captured} - {t.name for t in program.state}
    return [item for item in inputs if item.name not in constants]


def _namespace(preludes: list[str]) -> dict[str, Any]:
    for prelude in preludes:
        _define(prelude)
    return dict(vars(_MODULE))


@cache
def _define(prelude: str) -> None:
    """Once in a process: defining a custom op again would break what was compiled with it."""
    _execute(source.imports(prelude) + prelude, f"prelude_{next(_serial)}.py", vars(_MODULE))


def _execute(text: str, file: str, namespace: dict[str, Any]) -> None:
    # Dynamo treats a function that has no source as a library's, and Triton refuses one.
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)
    exec(compile(text, file, "exec", dont_inherit=True), namespace)
