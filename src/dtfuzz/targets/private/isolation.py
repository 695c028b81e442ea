"""Run dtfuzz's own work in the middle of a job, unseen by the job's hooks and modes."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes


class Unrepeatable(OSError):
    """A repeat of a call has met something that only the job's own call may do."""


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Checkpointing and offloading see each saved tensor, and a profiling mode sees each op.

    Autocast's cache of weights is left alone too: a weight that is cast twice has its gradients
    summed in another dtype than one that is cast once.
    """
    autograd = torch._C._autograd
    with contextlib.ExitStack() as stack:
        while hooks := autograd._top_saved_tensors_default_hooks(True):
            autograd._pop_saved_tensors_default_hooks()
            stack.callback(autograd._push_saved_tensors_default_hooks, *hooks)
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        stack.enter_context(_disable_current_modes())
        stack.enter_context(torch.autograd.set_detect_anomaly(False))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        yield


@contextlib.contextmanager
def without_function_modes() -> Iterator[None]:
    """Such as a default device. Dynamo has already traced their effects into its graph."""
    with contextlib.ExitStack() as stack:
        while torch._C._len_torch_function_stack():
            mode = torch._C._pop_torch_function_stack()
            stack.callback(torch._C._push_on_torch_function_stack, mode)
        yield


@contextlib.contextmanager
def leaving_transforms() -> Iterator[None]:
    """A graph enters and leaves `torch.func`'s transforms by nodes, which an error would skip."""
    functorch = torch._C._functorch
    autograd: Any = torch._C._autograd
    depth, level = functorch.get_dynamic_layer_stack_depth(), forward_ad._current_level
    had_hooks, had_tangents = (
        autograd._saved_tensors_hooks_is_enabled(),
        torch._C._is_fwd_grad_enabled(),
    )
    try:
        yield
    except BaseException:
        while functorch.get_dynamic_layer_stack_depth() > depth:
            functorch.pop_dynamic_layer_stack()
        with contextlib.suppress(RuntimeError):  # it had not entered one
            torch._C._exit_dual_level(level=level + 1)
        torch._C._set_fwd_grad_enabled(had_tangents)
        if had_hooks:
            autograd._saved_tensors_hooks_enable()
        raise


def is_tracing() -> bool:
    """Whether ops are being traced or captured into another graph, and compute nothing."""
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return True
    keys = torch._C._TorchDispatchModeKey
    return any(torch._C._get_dispatch_mode(key) is not None for key in (keys.FAKE, keys.PROXY))
