"""The private parts of torch's dispatcher and autograd: modes, ops, schemas and nodes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch._higher_order_ops.scan import scan as scan
from torch._ops import HigherOrderOperator as HigherOrderOperator
from torch._ops import OpOverload as OpOverload
from torch._ops import OpOverloadPacket as OpOverloadPacket
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes

disable_current_modes = _disable_current_modes


class EagerDispatchMode(TorchDispatchMode):
    """A dispatch mode for code that Dynamo never sees. Dynamo's guard doubles each op's cost."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def has_schema(func: Any) -> bool:
    """An op's overload has a schema. A higher-order op or a Python function has none."""
    return hasattr(func, "_schema")


def has_wrapper(types: Any) -> bool:
    """Whether one of the classes that an op is dispatched on only wraps plain tensors."""
    return any(hasattr(kind, "__tensor_flatten__") for kind in types)


def schema_of(func: Any) -> torch.FunctionSchema:
    schema: torch.FunctionSchema = func._schema
    return schema


def parameters_of(func: Any) -> list[torch.Argument]:
    """The arguments in an op's schema, or none if it has no schema."""
    return schema_of(func).arguments if has_schema(func) else []


def runs_on_cpu(func: OpOverload) -> bool:
    """Whether an op has a kernel for the CPU, or is made of other ops."""
    return torch._C._dispatch_has_computed_kernel_for_dispatch_key(func.name(), "CPU")


def is_zero_tensor(tensor: torch.Tensor) -> bool:
    """Whether it is one of autograd's symbolic zeros, which have no memory."""
    return tensor._is_zerotensor()


def is_functorch_wrapped(tensor: torch.Tensor) -> bool:
    """Whether it stands for another tensor inside `vmap`, `grad` or `jvp`."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def next_node_number() -> int:
    """The sequence number that autograd will give to the next node that it makes."""
    return torch.autograd._get_sequence_nr()


def backward_node_number() -> int | None:
    """The sequence number of the node that autograd is running. None outside a backward pass."""
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


def preserve_dispatch_keys() -> AbstractContextManager[Any]:
    """Restore this thread's dispatch keys on exit."""
    return torch._C._PreserveDispatchKeyGuard()


def mark_dynamic(tensor: torch.Tensor, dims: list[int]) -> None:
    """Ask Dynamo for symbolic sizes on these dimensions. It may still specialise them."""
    torch._dynamo.maybe_mark_dynamic(tensor, dims)


@contextmanager
def no_vmap_fallback_warnings() -> Iterator[None]:
    """Silence the warning of each op that `vmap` has to run in a loop, which C++ prints."""
    functorch: Any = torch._C._functorch
    functorch._set_vmap_fallback_warning_enabled(False)
    try:
        yield
    finally:
        functorch._set_vmap_fallback_warning_enabled(True)
