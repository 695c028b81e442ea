"""Make one call repeatable, and leave no trace of the repeats.

Copying a call would mean copying every object that can lead to a tensor. Instead the tensors stay
the objects that they are, and are pointed at copies of their memory. Aliasing, strides, parameters,
closures and globals then all come out as in the real call.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dtfuzz.capture.calls import name_of, tensors_in
from dtfuzz.capture.loading import current_line

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class RaisedCall:
    """A torch call that raised."""

    error: Exception
    op: str
    source: str | None


class Copier:
    """Copies of tensors that share memory with each other just as the originals do."""

    def __init__(self) -> None:
        self._copies: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def __call__(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage not in self._copies:
            self._copies[storage] = storage.clone()
        with torch.inference_mode(tensor.is_inference()):
            blank = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
            geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
            return blank.set_(self._copies[storage], *geometry)


def is_plain(tensor: Tensor) -> bool:
    odd = tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    wraps = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    wraps |= torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return tensor.layout == torch.strided and not (odd or wraps or tensor.is_meta)


class RepeatableCall:
    """While it is open, `arguments` and `captured` hold what the call began with after `reset`."""

    def __init__(self, fn: Callable[..., Any], arguments: Arguments, backward: bool) -> None:
        self.fn = fn
        self.captured: list[Tensor] = []  # what the function reaches other than by its arguments
        self.made_leaves: list[Tensor] = []  # stand-ins for arguments that have a history
        self.refusal: RaisedCall | None = None
        self.is_random = self.writes_captured = False
        self._backward = backward
        self._originals: dict[int, tuple[Tensor, Tensor, Tensor | None]] = {}
        self._copier = Copier()
        holders = [fn, getattr(fn, "__self__", None), *tree_leaves(arguments)]
        self.modules = [item for item in holders if isinstance(item, torch.nn.Module)]
        # Attributes that a module rebinds, such as a cache or a step count.
        inner = [module for root in self.modules for module in root.modules()]
        tables = [table for m in inner for table in (vars(m), m._buffers, m._parameters)]
        self._tables: list[tuple[Any, Any]] = [(table, dict(table)) for table in tables]
        self._generators = _Generators()
        cut: dict[int, Tensor] = {}
        self.arguments: Arguments = tree_map_only(
            Tensor, lambda tensor: cut.setdefault(id(tensor), self._cut(tensor)), arguments
        )

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        try:
            for tensor in tensors_in(self.arguments):
                self._adopt(tensor)
            yield
        finally:
            for tensor, data, grad in self._originals.values():
                _point(tensor, data, grad)
            self._rewind()

    def explore(self, call: Callable[..., Any]) -> None:
        """Run the function once, as `call(*reset())`, to learn what it touches."""
        arguments, self.refusal = self.reset(), None
        with contextlib.suppress(Exception), _Explorer(self):
            call(*arguments)
        self.is_random = self._generators.have_moved()
        self.writes_captured = any(map(self._has_changed, self.captured))

    def reset(self) -> Any:
        """The positional and keyword arguments, and the captured tensors, all as at the start."""
        self._copier = Copier()
        for tensor, data, grad in self._originals.values():
            _point(tensor, self._copier(data), None if grad is None else grad.clone())
        self._rewind()
        args, kwargs = tree_map_only(Tensor, lambda tensor: tensor, self.arguments)  # new lists
        return args, kwargs, self.captured

    def note(self, tensor: Tensor) -> None:
        if id(tensor) not in self._originals and self._adopt(tensor):
            # A gradient taken through a tensor with a history would free the script's graph.
            self.captured += [tensor] if tensor.is_leaf else []

    def _cut(self, tensor: Tensor) -> Tensor:
        if tensor.requires_grad and not (tensor.is_leaf and self._backward):
            self.made_leaves.append(tensor.detach().requires_grad_(self._backward))
            return self.made_leaves[-1]
        return tensor

    def _adopt(self, tensor: Tensor) -> bool:
        if id(tensor) in self._originals or not is_plain(tensor):
            return False
        data, grad = tensor.data, tensor.grad if tensor.is_leaf else None
        self._originals[id(tensor)] = tensor, data, grad
        _point(tensor, self._copier(data), None if grad is None else grad.clone())
        if tensor._base is not None:  # the compiler rebuilds aliased arguments from their base
            self._adopt(tensor._base)
        return True

    def _has_changed(self, tensor: Tensor) -> bool:
        before = self._originals[id(tensor)][1]
        same = tensor.shape == before.shape and ((tensor == before) | (before != before)).all()
        return not same

    def _rewind(self) -> None:
        for table, items in self._tables:
            table.clear()
            table.update(items)
        self._generators.rewind()
        torch.clear_autocast_cache()


def _point(tensor: Tensor, data: Tensor, grad: Tensor | None) -> None:
    with torch.inference_mode(tensor.is_inference()):
        tensor.data = data
    if tensor.is_leaf:
        tensor.grad = grad


class _Generators:
    def __init__(self) -> None:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        device: Any = accelerator and torch.get_device_module(accelerator)
        in_use = device and getattr(device, "is_initialized", lambda: True)()
        self._torch = [(m, m.get_rng_state()) for m in (torch, device)[: 2 if in_use else 1]]
        self._python, self._numpy = random.getstate(), np.random.get_state()

    def have_moved(self) -> bool:
        drew = any(not torch.equal(m.get_rng_state(), state) for m, state in self._torch)
        return drew or random.getstate() != self._python

    def rewind(self) -> None:
        for module, state in self._torch:
            module.set_rng_state(state)
        random.setstate(self._python)
        np.random.set_state(self._numpy)


class _Explorer(TorchFunctionMode):
    def __init__(self, rehearsal: RepeatableCall) -> None:
        super().__init__()
        self._rehearsal = rehearsal
        self._made: set[torch.UntypedStorage] = set()
        self._results: dict[int, Tensor] = {}  # kept alive, so that no id is used twice

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        operands = list(filter(is_plain, tensors_in((args, kwargs))))
        for tensor in operands:
            if tensor.untyped_storage() not in self._made and id(tensor) not in self._results:
                self._rehearsal.note(tensor)
        try:
            result = func(*args, **(kwargs or {}))
        except Exception as error:
            self._rehearsal.refusal = RaisedCall(error, name_of(func).strip("_"), current_line())
            raise
        old = {tensor.untyped_storage() for tensor in operands}
        for tensor in filter(is_plain, tensors_in(result)):
            if tensor.untyped_storage() not in old:
                self._made.add(tensor.untyped_storage())
            self._results[id(tensor)] = tensor
        return result
