"""Record the public torch calls that a function makes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dtfuzz.capture.files import BadFile

MAX_CALLS = 1024  # far more than a program holds, since many turn out to be unused


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor as one call found or left it."""

    tensor: torch.Tensor  # gives its identity
    contents: torch.Tensor


@dataclass(frozen=True, eq=False)
class Call:
    func: Callable[..., Any]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]  # with a Value for each tensor
    results: tuple[Value, ...]  # none if it raised
    autocast: torch.dtype | None
    mutates: bool

    @property
    def name(self) -> str:
        return name_of(self.func)

    @property
    def operands(self) -> list[Value]:
        return [leaf for leaf in tree_leaves(self.arguments) if isinstance(leaf, Value)]


def name_of(func: Any) -> str:
    name: str = getattr(func, "__name__", type(func).__name__)
    return getattr(func.__self__, "__name__", name) if name == "__get__" else name.split(".")[0]


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def record(fn: Callable[[], Any]) -> tuple[list[Call], list[torch.Tensor] | None]:
    """The calls, and the tensors returned: None if the last call refused its arguments."""
    with _Recorder() as recorder:
        try:
            return recorder.calls, tensors_in(fn())
        except Exception as error:
            if error is not recorder.refusal:
                raise
            return recorder.calls, None


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.refusal: Exception | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.Tensor.__setitem__ and _is_slice_assignment(*args[1:]):
            view = self._run(torch.Tensor.__getitem__, args[:2], {})
            self._run(func, (view, slice(None), args[2]), {})
            return None
        return self._run(func, args, kwargs or {})

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if len(self.calls) >= MAX_CALLS:
            raise BadFile(f"it makes over {MAX_CALLS:,} torch calls")
        arguments = tree_map_only(torch.Tensor, _value, (args, kwargs))
        operands = [t for t in tensors_in((args, kwargs)) if not t.is_inference()]
        versions = [tensor._version for tensor in operands]
        autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            self.refusal = error
            self.calls.append(Call(func, arguments, (), autocast, mutates=False))
            raise
        written = [t for t, old in zip(operands, versions, strict=True) if t._version != old]
        results = written or [t for t in tensors_in(result) if all(t is not o for o in operands)]
        if results:
            values = tuple(map(_value, results))
            self.calls.append(Call(func, arguments, values, autocast, bool(written)))
        return result


def _value(tensor: torch.Tensor) -> Value:
    return Value(tensor, tensor.detach().clone())


def _is_slice_assignment(index: Any, value: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    is_view = all(part is None or part is ... or type(part) in (int, slice) for part in parts)
    return is_view and isinstance(value, torch.Tensor)
