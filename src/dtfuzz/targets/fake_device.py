"""Have Inductor generate a GPU's code on a machine that has no GPU.

torch.compile traces the function on the CPU as usual. Each graph that it hands to Inductor is moved
to a fake device and lowered there. The wrapper that comes out is then pointed back at the CPU, so
that it allocates there and calls the CPU's library kernels.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch._inductor import compile_fx, config
from torch._inductor.codecache import PyCodeCache
from torch._inductor.graph import GraphLowering
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.fx.node import map_aggregate
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.utils._pytree import tree_map

from dtfuzz.targets import stages
from dtfuzz.targets.base import Unsupported

Hook = tuple[Any, str, Any]  # an owner, the name of its attribute, and what stands in for it
_CPU = torch.device("cpu")
UNWRITTEN = 0x5A  # in every byte of a new buffer, so that a missing store always shows alike
_ON_CPU = {
    r"(?<=device\(type=)'(?:cuda|mps)'(?:, index=0)?|(?<=device=)'(?:cuda|mps)(?::0)?'": "'cpu'",
    r"\bempty_strided(?:_cuda)?\((?=\()": "simulated.allocate(",
    r"\bassert_size_stride\(": "simulated.check_layout(",
    r"torch\.cuda\._DeviceGuard\(0\)": "torch._ops.contextlib.nullcontext()",
    r"torch\.cuda\.set_device\(0\)|(?<== )get_raw_stream\(0\)": "None",
    r"from torch\._C import _cuda_\w+ as \w+": "pass",
    r"(?m)^import torch$": f"import torch, {__name__} as simulated",
}


def lower(
    device: torch.device,
    hooks: Sequence[Hook],
    graph: fx.GraphModule,
    inputs: Sequence[Any],
    **details: Any,
) -> Any:
    """Inductor's `compile_fx_inner` for `device`. The code that it returns takes CPU tensors."""
    mode: Any = detect_fake_mode(inputs) or torch._guards.TracingContext.get().fake_mode

    def faked(value: Any, on: torch.device = device) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        with torch.no_grad(), mode:
            is_fake = isinstance(value, FakeTensor)
            twin: Any = (value if is_fake else mode.from_tensor(value, static_shapes=True)).detach()
        twin.fake_device = on
        return twin

    def constant(propagation: FakeTensorProp, name: str, *_: Any) -> Any:
        value = propagation.fetch_attr(name)
        return faked(value.real_tensor) if isinstance(value, _Constant) else value

    def indexed(tensor: FakeTensor, index: Any) -> Any:
        on_cpu = tree_map(partial(faked, on=_CPU), (tensor, index))
        return faked(torch.Tensor.__getitem__(*on_cpu), tensor.fake_device)

    generate, snapshot = GraphLowering.codegen, stages.snapshot
    with ExitStack() as stack:
        for owner, name, value in (
            *hooks,
            (FakeTensorProp, "get_attr", constant),
            # Tensor's own methods ask the device for a guard, which only a real one has.
            (FakeTensor, "__getitem__", indexed),
            (FakeTensor, "copy_", lambda *args: torch.ops.aten.copy_.default(*args)),
            (GraphLowering, "codegen", lambda lowering: _for_cpu(generate(lowering))),
            (stages, "snapshot", lambda module: _moved(snapshot(module), _CPU)),  # they are run
        ):
            stack.enter_context(patch.object(owner, name, value, create=True))
        stack.enter_context(config.patch(fx_graph_cache=False, benchmark_harness=False))
        PyCodeCache.cache_clear()  # a wrapper that is loaded from it would hand over no kernels
        moved = _moved(graph, device)
        # Inductor works the values out afresh, except in the body of a loop or a branch.
        for body in (
            m for m in moved.modules() if m is not moved and isinstance(m, fx.GraphModule)
        ):
            for node in (node for node in body.graph.nodes if "val" in node.meta):
                node.meta["val"] = tree_map(faked, node.meta["val"])
        return compile_fx.compile_fx_inner(moved, list(map(faked, inputs)), **details)


class _Constant(torch.Tensor):
    """A fake device cannot hold data. This does, and names the device when Python asks."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    real_tensor: torch.Tensor
    device: Any = None

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.real_tensor)


def _moved(module: fx.GraphModule, device: torch.device) -> fx.GraphModule:
    moved = fx._lazy_graph_module._LazyGraphModule(module, copy.deepcopy(module.graph))
    moved.meta = module.meta
    for node in moved.graph.nodes:
        node.args, node.kwargs = map_aggregate(
            (node.args, node.kwargs), lambda arg: device if isinstance(arg, torch.device) else arg
        )
        if node.op == "get_attr":
            *path, name = node.target.split(".")
            owner = moved.get_submodule(".".join(path))
            value = _attribute_on(device, getattr(owner, name))
            delattr(owner, name)
            setattr(owner, name, value)
    return moved


def _attribute_on(device: torch.device, value: Any) -> Any:
    if isinstance(value, fx.GraphModule):
        return _moved(value, device)
    value = value.real_tensor if isinstance(value, _Constant) else value
    if device == _CPU or not isinstance(value, torch.Tensor):
        return value
    with unset_fake_temporarily():
        constant = value.detach().as_subclass(_Constant)
    constant.real_tensor, constant.device = value, device
    return constant


def _for_cpu(generated: Any) -> Any:
    wrapper = generated[0]
    for pattern, replacement in _ON_CPU.items():
        wrapper.value = re.sub(pattern, replacement, wrapper.value)
    return generated


def allocate(size: Any, stride: Any, dtype: torch.dtype, device: str = "cpu") -> torch.Tensor:
    """Called by generated code."""
    buffer = torch.empty_strided(size, stride, dtype=dtype, device=device)
    buffer.untyped_storage().fill_(1 if dtype is torch.bool else UNWRITTEN)  # type: ignore[attr-defined]
    return buffer


def check_layout(tensor: torch.Tensor, size: Any, stride: Any, op: str | None = None) -> None:
    """Called by generated code. The result of a library `op` gets the strides of the device's."""
    try:
        torch._C._dynamo.guards.assert_size_stride(tensor, size, stride)
    except AssertionError as error:
        if op is None:
            raise
        if tensor.shape != size:
            raise Unsupported(f"the CPU's {op} returns another shape than the device's") from error
        tensor.data = allocate(size, stride, tensor.dtype).copy_(tensor)
