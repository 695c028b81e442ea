"""Generate Metal kernels on a machine that has no Metal.

torch.compile traces the function on the CPU as usual. Each graph that it hands to Inductor is then
moved to a fake mps device and lowered as far as source code.
"""

from __future__ import annotations

import copy
import re
import textwrap
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
import torch._dynamo
import torch._functorch.config
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import detect_fake_mode
from torch._inductor import compile_fx, config
from torch._inductor.codegen import mps
from torch._inductor.graph import GraphLowering
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.fx.node import map_aggregate
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.utils._ordered_set import OrderedSet
from torch.utils._pytree import tree_leaves

from dtfuzz.targets.base import CompileFailure, Unit, Unsupported
from dtfuzz.targets.dynamo import failure_from

_MPS = torch.device("mps", 0)
_CORES = 10  # a base Apple GPU; it only decides when a reduction is split
_KERNEL = re.compile(r"(?:compile_mps_shader\(|async_compile\.metal\(.*?)'''\n(.*?)'''", re.DOTALL)


class _Generated(Exception):
    """Stops Inductor before it loads the code that it has written."""


def generate(unit: Unit) -> tuple[str, ...]:
    """The kernels of the forward and backward graphs. Raises what `Target.lower` may."""
    outcomes: list[list[str] | Exception] = []

    def lower(graph: torch.fx.GraphModule, inputs: Sequence[Any], **details: Any) -> Any:
        try:
            outcomes.append(_kernels(graph, inputs, details))
        except Exception as error:
            outcomes.append(error)
        return make_boxed_func(graph.forward)

    def backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        return compile_fx.compile_fx(graph, inputs, inner_compile=lower)

    with (
        config.patch({**unit.options, "fx_graph_cache": False}),
        # Otherwise a float argument becomes an fp64 tensor, which belongs on the CPU.
        torch._dynamo.config.patch(specialize_float=True),
        torch._functorch.config.patch(
            enable_autograd_cache=False, force_non_lazy_backward_lowering=True
        ),
    ):
        try:
            torch.compile(unit.fn, backend=backend, dynamic=unit.dynamic)(*unit.calls[-1])
        except Exception as error:
            if not outcomes:
                raise _classified(error) from error
    if not outcomes:
        raise Unsupported("torch.compile found no graph to lower")
    kernels: list[str] = []
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise _classified(outcome) from outcome
        kernels += outcome
    return tuple(kernels)


def _classified(error: Exception) -> Exception:
    """Only a failure in Metal's own code generator is sure not to come from the fake device."""
    if isinstance(error, Unsupported):
        return error
    failure = failure_from(error)
    frames = traceback.extract_tb(error.__traceback__)
    in_metal = any(frame.filename == mps.__file__ for frame in frames)
    if in_metal or not isinstance(failure, CompileFailure):
        return failure
    return Unsupported(f"it fails before any Metal is written: {str(failure).splitlines()[0]}")


def _kernels(graph: torch.fx.GraphModule, inputs: Sequence[Any], details: Any) -> list[str]:
    sources = []

    def write_only(lowering: GraphLowering) -> None:
        sources.append(lowering.codegen()[0].value)
        raise _Generated

    moved, fakes = _on_mps(graph, inputs)
    with ExitStack() as stack:
        for owner, name, value in (
            (GraphLowering, "compile_to_module", write_only),
            (torch._C, "_mps_get_core_count", lambda: _CORES),
            (torch._C, "_mps_is_on_macos_or_newer", lambda major, minor: True),
            # Tensor's own method asks the device for a guard, which only a real one has.
            (FakeTensor, "copy_", lambda *args: torch.ops.aten.copy_.default(*args)),
            # Some releases share these between all kernels, so that one graph, above all one that
            # fails half way, changes the next.
            (mps.MetalKernel, "multistage_reduction_entry", []),
            (mps.MetalKernel, "headers", OrderedSet(["utils"])),
        ):
            stack.enter_context(mock.patch.object(owner, name, value, create=True))
        try:
            compile_fx.compile_fx_inner(moved, fakes, **details)
        except Exception:
            if not sources:
                raise
    return [textwrap.dedent(kernel) for source in sources for kernel in _KERNEL.findall(source)]


def _on_mps(
    graph: torch.fx.GraphModule, inputs: Sequence[Any]
) -> tuple[torch.fx.GraphModule, list[Any]]:
    moved = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))
    for node in moved.graph.nodes:
        values = tree_leaves(node.meta.get("val"))
        if any(getattr(value, "dtype", None) is torch.float64 for value in values):
            raise Unsupported("MPS has no fp64")
        if node.op == "get_attr":
            _inline_constant(node, getattr(moved, node.target))
        node.args, node.kwargs = map_aggregate(
            (node.args, node.kwargs), lambda arg: _MPS if isinstance(arg, torch.device) else arg
        )
    moved.recompile()
    mode: Any = detect_fake_mode(inputs)
    with mode, torch.no_grad():
        fakes = [
            torch.empty_strided(item.shape, item.stride(), dtype=item.dtype, device=_MPS)
            if isinstance(item, torch.Tensor)
            else item
            for item in inputs
        ]
        FakeTensorProp(moved, mode).propagate_dont_convert_inputs(*fakes)
    return moved, fakes


def _inline_constant(node: torch.fx.Node, constant: object) -> None:
    """A fake device cannot hold data, but Inductor would inline a 0-d constant anyway."""
    if not isinstance(constant, torch.Tensor) or constant.dim():
        raise Unsupported("a fake mps device cannot hold the graph's constant")
    with unset_fake_temporarily():
        value = constant.item()
    node.op, node.target = "call_function", torch.ops.aten.full.default
    node.args, node.kwargs = ([], value), {"dtype": constant.dtype, "device": _MPS}
