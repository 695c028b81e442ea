"""Keep repeats of a graph from talking to other ranks.

Ranks repeat a graph different numbers of times, so a real collective would hang or meet the wrong
partner. Each gives instead what it would if every rank held this rank's values.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor

from dtfuzz.targets.private.dispatch import backward_node_number
from dtfuzz.targets.private.isolation import Unrepeatable

_NAMESPACES = ("_c10d_functional", "_c10d_functional_autograd", "_dtensor", "symm_mem")
_LOCAL = ("wait_tensor", "_wrap_tensor_autograd", "mesh_get_process_group")
# The methods of a process group through which a custom op would communicate.
_METHODS = ("all", "_all", "reduce", "_reduce", "broadcast", "gather", "scatter", "send", "recv")


def _group(name: Any) -> Any:
    return dist.distributed_c10d._resolve_process_group(name) if isinstance(name, str) else name  # type: ignore[arg-type]


def _all_reduce(x: Tensor, op: str, group: Any) -> Tensor:
    result: Tensor = x * _group(group).size() if op == "sum" else x
    return result.clone(memory_format=torch.contiguous_format)


def _all_gather(x: Tensor, size: int, group: Any) -> Tensor:
    return torch.cat([torch.atleast_1d(x)] * size).contiguous()


def _reduce_scatter(x: Tensor, op: str, size: int, group: Any) -> Tensor:
    return _all_reduce(x.chunk(size)[_group(group).rank()], op, group)


def _all_to_all(x: Tensor, received: list[int], sent: list[int], group: Any) -> Tensor:
    """The rows that this rank sends, over and over, until there are as many as it expects."""
    rows = sum(received) if received else len(x)
    if not len(x):
        return torch.zeros((rows, *x.shape[1:]), dtype=x.dtype, device=x.device)
    return x[torch.arange(rows, device=x.device) % len(x)]


def _reshard(x: Tensor, gathered: int, sharded: int, group: Any) -> Tensor:
    size, rank = _group(group).size(), _group(group).rank()
    return torch.cat([x] * size, gathered).chunk(size, sharded)[int(rank)].contiguous()


_STAND_INS: dict[str, Callable[..., Any]] = {
    "all_reduce": _all_reduce,
    "all_reduce_": lambda x, *rest: x.copy_(_all_reduce(x, *rest)),
    "all_reduce_coalesced": lambda xs, *rest: [_all_reduce(x, *rest) for x in xs],
    "all_reduce_coalesced_": lambda xs, *rest: [x.copy_(_all_reduce(x, *rest)) for x in xs],
    "all_gather_into_tensor": _all_gather,
    "all_gather_into_tensor_out": lambda *args, out: out.copy_(_all_gather(*args)),
    "all_gather_into_tensor_coalesced": lambda xs, *rest: [_all_gather(x, *rest) for x in xs],
    "reduce_scatter_tensor": _reduce_scatter,
    "reduce_scatter_tensor_out": lambda *args, out: out.copy_(_reduce_scatter(*args)),
    "reduce_scatter_tensor_coalesced": lambda xs, *rest: [_reduce_scatter(x, *rest) for x in xs],
    "all_to_all_single": _all_to_all,
    "shard_dim_alltoall": _reshard,
    "broadcast": lambda x, *rest: x.clone(memory_format=torch.contiguous_format),
    "broadcast_": lambda x, *rest: x,
}


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def communicates(module: torch.fx.GraphModule) -> bool:
    """Whether a graph, or one inside it, calls a collective by name."""
    graphs = (m.graph for m in module.modules() if isinstance(m, torch.fx.GraphModule))
    targets = (getattr(n.target, "overloadpacket", n.target) for g in graphs for n in g.nodes)
    return any(is_collective(str(target)) for target in targets)


def is_collective(op: str) -> bool:
    return op.startswith(_NAMESPACES)


@contextlib.contextmanager
def kept_local(stands_in: bool) -> Iterator[None]:
    """Inside it a collective raises, unless it has a stand-in and those are asked for."""
    with contextlib.ExitStack() as stack:
        if is_distributed():
            with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
                _replace_ops(stack, _STAND_INS if stands_in else {})
            for name in dir(dist.ProcessGroup):
                if name.startswith(_METHODS) or name == "barrier":
                    method = _refused_here(getattr(dist.ProcessGroup, name))
                    stack.enter_context(patch.object(dist.ProcessGroup, name, method))
        yield


def _replace_ops(stack: contextlib.ExitStack, stand_ins: dict[str, Callable[..., Any]]) -> None:
    accelerator = torch.accelerator.current_accelerator()
    keys = ["CPU", *([torch._C._dispatch_key_for_device(accelerator.type)] if accelerator else [])]
    ops = [op.partition("::") for op in torch._C._dispatch_get_all_op_names()]
    for namespace in _NAMESPACES:
        library = stack.enter_context(torch.library._scoped_library(namespace, "IMPL"))
        names = [name for space, _, name in ops if space == namespace and name not in _LOCAL]
        for name, key in itertools.product(names, keys):
            library.impl(name, stand_ins.get(name, _refuse), key, allow_override=True)


def _refused_here(method: Callable[..., Any]) -> Callable[..., Any]:
    """The job's other threads may go on, as one that saves a checkpoint does."""
    thread = threading.get_ident()

    def call(*args: Any, **kwargs: Any) -> Any:
        is_ours = threading.get_ident() == thread or backward_node_number() is not None
        return (_refuse if is_ours else method)(*args, **kwargs)

    return call


def _refuse(*args: Any, **kwargs: Any) -> Any:
    raise Unrepeatable("it talks to other ranks in a way that cannot be repeated")
