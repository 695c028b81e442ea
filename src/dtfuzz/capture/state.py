"""The Python state that a call can reach and change: caches, counters, an optimizer's moments."""

from __future__ import annotations

import contextlib
import functools
import inspect
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType, CodeType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from dtfuzz.capture.generators import RandomState

MAX_OBJECTS = 200_000  # a large model has a tenth of that; the nearest objects come first
_LONGEST = 10_000  # items; a longer container is a data set or a vocabulary, and is left alone
_OURS = ("dtfuzz.", "torch._", "torch.fx", "torch.utils.data", "torch.distributed")


class SavedState:
    """The contents of each container and object under `roots`, and the random generators."""

    def __init__(self, roots: list[Any]) -> None:
        self.modules: list[torch.nn.Module] = []
        self._contents: list[tuple[Any, list[Any]]] = []
        self._globals: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}
        self._cells: list[tuple[CellType, Any]] = []
        self._generators: list[tuple[Callable[[Any], Any], Any]] = []  # with how to set each
        for item in reachable(roots):
            if isinstance(item, torch.nn.Module):
                self.modules.append(item)
            elif isinstance(item, dict | list | deque | set):
                self._contents.append((item, _items(item)))
            elif isinstance(item, CellType):
                self._cells += ((item, value) for value in _parts(item))
            elif isinstance(item, torch.Generator):
                self._generators.append((item.set_state, item.get_state()))
            elif type(item) is random.Random:
                self._generators.append((item.setstate, item.getstate()))
            elif inspect.isfunction(item) and _is_users(item):
                self._globals[id(item.__globals__)] = item.__globals__, dict(item.__globals__)
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        device: Any = accelerator and torch.get_device_module(accelerator)
        in_use = device and getattr(device, "is_initialized", lambda: True)()
        self._torch = RandomState([accelerator] if accelerator and in_use else [])
        self._python, self._numpy = random.getstate(), np.random.get_state()

    def has_drawn(self) -> bool:
        return self._torch.has_moved() or random.getstate() != self._python

    def restore(self) -> None:
        for container, items in self._contents:
            # Dynamo guards on some dictionaries' versions, so those that are the same stay so.
            if list(map(id, _items(container))) != list(map(id, items)):
                container.clear()
                if isinstance(container, dict):
                    for key, value in zip(items[::2], items[1::2], strict=True):
                        container[key] = value
                else:
                    (container.update if isinstance(container, set) else container.extend)(items)
        for names, values in self._globals.values():  # new ones stay: Dynamo puts its code there
            names.update({k: v for k, v in values.items() if k in names and names[k] is not v})
        for cell, value in self._cells:
            cell.cell_contents = value
        for put_back, state in self._generators:
            put_back(state)
        self._torch.restore()
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        forget_casts()


def forget_casts() -> None:
    """Empty autocast's cache of weights, unless it is switched off and so holds none of ours."""
    if torch.is_autocast_cache_enabled():
        torch.clear_autocast_cache()


def _items(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [part for pair in dict.items(container) for part in pair]
    return list(container)


def reachable(roots: list[Any]) -> Iterator[Any]:
    """The objects that a call can reach from `roots`, the nearest first."""
    seen: dict[int, Any] = {}
    edge = deque(roots)
    while edge and len(seen) < MAX_OBJECTS:
        item = edge.popleft()
        is_leaf = isinstance(item, str | int | float | type | ModuleType | None)
        is_long = isinstance(item, dict | list | tuple | deque | set) and len(item) > _LONGEST
        if not (is_leaf or is_long or id(item) in seen):
            seen[id(item)] = item
            yield item
            edge += _parts(item)


def _parts(item: Any) -> list[Any]:
    if isinstance(item, dict | list | tuple | deque | set):
        return _items(item)
    if isinstance(item, torch.Tensor):
        return []
    if isinstance(item, CellType):
        with contextlib.suppress(ValueError):  # not assigned yet
            return [item.cell_contents]
        return []
    if inspect.ismethod(item):
        return [item.__self__, item.__func__]
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if inspect.isfunction(item):
        return _closed_over(item)
    module = type(item).__module__
    if isinstance(item, torch.nn.Module) and module.startswith(_OURS):
        return list(item.children())
    is_foreign = module.partition(".")[0] in sys.stdlib_module_names or module.startswith(_OURS)
    if is_foreign and not isinstance(item, SimpleNamespace):
        return []
    methods = (m for m in vars(type(item)).values() if inspect.isfunction(m) and _is_users(m))
    return [getattr(item, "__dict__", None), getattr(type(item), "forward", None), *methods]


def _closed_over(function: Any) -> list[Any]:
    """What a function closes over and, unless it is a library's, the globals that it names."""
    if function.__module__ and function.__module__.startswith(_OURS):
        return [getattr(function, "__wrapped__", None)]
    parts = list(function.__closure__ or ())
    if _is_users(function):
        parts += map(function.__globals__.get, _names(function.__code__))
    return parts


def _is_users(function: Any) -> bool:
    file = function.__code__.co_filename
    is_installed = file.startswith((sys.prefix, sys.base_prefix)) or "site-packages" in file
    return not (is_installed or (function.__module__ or "").startswith(_OURS))


def _names(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for block in inner for name in _names(block))]
