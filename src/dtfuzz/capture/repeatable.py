"""Make one call repeatable, and leave no trace of the repeats.

Copying a call would mean copying every object that can lead to a tensor. Instead the tensors stay
the objects that they are, and are pointed at copies of their memory. Aliasing, strides, parameters,
closures and globals then all come out as in the real call.
"""

from __future__ import annotations

import contextlib
import queue
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

from dtfuzz.capture.copies import Copier, is_plain, tensors_in
from dtfuzz.capture.loading import current_line
from dtfuzz.capture.state import SavedState, reachable
from dtfuzz.targets.private.collectives import is_distributed
from dtfuzz.targets.private.entry_points import base_of
from dtfuzz.targets.private.pytree import tree_leaves, tree_map_only
from dtfuzz.targets.private.subclasses import is_wrapper, plain_parts

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_COPIES = 16  # of its inputs, that a repeated call may hold: both sides' gradients are also in fp64


@dataclass(frozen=True)
class RaisedCall:
    """A torch call that raised."""

    error: Exception
    op: str
    source: str | None


@dataclass(frozen=True)
class _Contents:
    tensor: Tensor
    data: Tensor
    grad: Tensor | None

    @classmethod
    def of(cls, tensor: Tensor) -> _Contents:
        return cls(tensor, tensor.data, tensor.grad if tensor.is_leaf else None)

    def copied(self, copy: Copier) -> _Contents:
        grad = None if self.grad is None else self.grad.clone()
        return _Contents(self.tensor, copy(self.data), grad)

    def install(self) -> None:
        with torch.inference_mode(self.tensor.is_inference()):
            self.tensor.data = self.data
        if self.tensor.is_leaf:
            self.tensor.grad = self.grad


def is_repeatable(fn: Callable[..., Any], arguments: Arguments) -> bool:
    """Not if it may talk to other ranks, is too large, or reaches what cannot be put back."""
    if is_distributed():
        return False
    reached = list(reachable(_roots(fn, arguments)))
    streams = Iterator, queue.Queue, queue.SimpleQueue  # files are iterators too
    return fits(reached) and not any(isinstance(i, streams) or is_wrapper(i) for i in reached)


def fits(inputs: Iterable[Any]) -> bool:
    """Whether each device has room for the copies that repeats of the call would make."""
    parts = (part for value in inputs if isinstance(value, Tensor) for part in plain_parts(value))
    storages = {part.untyped_storage() for part in parts if is_plain(part)}
    return all(
        _COPIES * sum(s.nbytes() for s in storages if s.device == device) <= free_memory(device)
        for device in {storage.device for storage in storages}
    )


def free_memory(device: torch.device) -> float:
    """In bytes, with what torch's allocator holds in reserve. Infinite if it is not known."""
    if device.type == "cpu":
        return psutil.virtual_memory().available
    module: Any = torch.get_device_module(device)
    if not hasattr(module, "mem_get_info"):
        return float("inf")
    free, total = module.mem_get_info(device)
    share = getattr(module, "get_per_process_memory_fraction", lambda _: 1)(device)
    most = min(free + module.memory_reserved(device), share * total)
    return float(most - module.memory_allocated(device))


def _roots(fn: Callable[..., Any], arguments: Arguments) -> list[Any]:
    return [fn, *tree_leaves(arguments), *arguments[0], *arguments[1].values()]


class RepeatableCall:
    """While it is open, `arguments` and `captured` hold what the call began with after `reset`."""

    def __init__(self, fn: Callable[..., Any], arguments: Arguments, backward: bool) -> None:
        self.fn = fn
        self.captured: list[Tensor] = []  # what the function reaches other than by its arguments
        self.made_leaves: list[Tensor] = []  # stand-ins for arguments that have a history
        self.given_gradients: list[Tensor] = []  # the call itself sets their `grad`
        self.refusal: RaisedCall | None = None
        self.is_random = self.writes_captured = False
        self.torch_calls = self.largest = 0  # the calls that made a tensor; the most elements
        self._backward = backward
        self._start: dict[int, _Contents] = {}
        self._outside: list[_Contents] = []  # what to put back when it is closed
        self._copier = Copier()
        self._roots = _roots(fn, arguments)
        self._state = SavedState(self._roots)
        self.modules = self._state.modules
        cut: dict[int, Tensor] = {}
        self.arguments: Arguments = tree_map_only(
            Tensor, lambda tensor: cut.setdefault(id(tensor), self._cut(tensor)), arguments
        )

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """It can be opened again after the real call, if `outlive` was called before that."""
        outside = SavedState(self._roots) if self._start else self._state
        self._outside = [_Contents.of(start.tensor) for start in self._start.values()]
        try:
            for tensor in tensors_in(self.arguments):
                self._adopt(tensor)
            yield
        finally:
            for contents in self._outside:
                contents.install()
            outside.restore()

    def outlive(self) -> None:
        """Keep the starting values safe from the real call, which may write to them."""
        copy = Copier()
        self._start = {key: start.copied(copy) for key, start in self._start.items()}

    def explore(self, call: Callable[..., Any]) -> None:
        """Run the function once, as `call(*reset())`, to learn what it touches."""
        arguments, self.refusal, self.torch_calls = self.reset(), None, 0
        self.given_gradients = []
        with contextlib.suppress(Exception), _Explorer(self):
            call(*arguments)
        self.is_random = self._state.has_drawn()
        starts = self._start.values()
        self.writes_captured = any(
            _differ(tensor, self._start[id(tensor)].data) for tensor in self.captured
        )
        self.given_gradients = [
            s.tensor for s in starts if s.tensor.is_leaf and _differ(s.tensor.grad, s.grad)
        ]

    def reset(self) -> Any:
        """The positional and keyword arguments, and the captured tensors, all as at the start."""
        self._copier = Copier()
        for start in self._start.values():
            start.copied(self._copier).install()
        self._state.restore()
        args, kwargs = tree_map_only(Tensor, lambda tensor: tensor, self.arguments)  # new lists
        return args, kwargs, self.captured

    def note(self, tensor: Tensor) -> None:
        if id(tensor) not in self._start and self._adopt(tensor):
            # A gradient taken through a tensor with a history would free the script's graph.
            self.captured += [tensor] if tensor.is_leaf else []

    def _cut(self, tensor: Tensor) -> Tensor:
        if tensor.requires_grad and not (tensor.is_leaf and self._backward):
            self.made_leaves.append(tensor.detach().requires_grad_(self._backward))
            if (tangent := forward_ad.unpack_dual(tensor).tangent) is not None:
                self.made_leaves[-1] = _dual_leaf(self.made_leaves[-1], tangent)
            return self.made_leaves[-1]
        return tensor

    def _adopt(self, tensor: Tensor) -> bool:
        if id(tensor) in self._start or not is_plain(tensor):
            return False
        start = self._start[id(tensor)] = _Contents.of(tensor)
        self._outside.append(start)
        start.copied(self._copier).install()
        # The compiler rebuilds aliased arguments from their base.
        if (base := base_of(tensor)) is not None:
            self._adopt(base)
        return True


def _dual_leaf(leaf: Tensor, tangent: Tensor) -> Tensor:
    with torch.no_grad():
        dual: Tensor = forward_ad.make_dual(leaf.detach(), tangent.detach())
    return dual.requires_grad_(leaf.requires_grad)


def _differ(now: Tensor | None, before: Tensor | None) -> bool:
    if now is None or before is None or not is_plain(now):
        return now is not before
    return not (now.shape == before.shape and ((now == before) | (before != before)).all())


class _Explorer(TorchFunctionMode):
    def __init__(self, call: RepeatableCall) -> None:
        super().__init__()
        self._call = call
        self._made: set[torch.UntypedStorage] = set()
        self._results: dict[int, Tensor] = {}  # kept alive, so that no id is used twice

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        call, operands = self._call, list(filter(is_plain, tensors_in((args, kwargs))))
        for tensor in operands:
            if tensor.untyped_storage() not in self._made and id(tensor) not in self._results:
                call.note(tensor)
        try:
            result = func(*args, **(kwargs or {}))
        except Exception as error:
            call.refusal = RaisedCall(error, _name_of(func), current_line())
            raise
        old = {tensor.untyped_storage() for tensor in operands}
        parts = (part for tensor in tensors_in(result) for part in plain_parts(tensor))
        results = list(filter(is_plain, parts))
        for tensor in results:
            if tensor.untyped_storage() not in old:
                self._made.add(tensor.untyped_storage())
            self._results[id(tensor)] = tensor
        call.torch_calls += bool(results)
        call.largest = max([call.largest, *(tensor.numel() for tensor in (*operands, *results))])
        return result


def _name_of(func: Any) -> str:
    name: str = getattr(func, "__name__", type(func).__name__)
    name = getattr(func.__self__, "__name__", name) if name == "__get__" else name
    return name.split(".")[0].strip("_")
