"""Stand between a script and the compiler, to see each call of a compiled function."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol
from unittest.mock import patch

import torch

from dtfuzz.results.target import INDUCTOR
from dtfuzz.targets.private import entry_points

AOTI = "aoti"
Function = Callable[..., Any]
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


@dataclass(frozen=True, eq=False)
class Compilation:
    """A function, and how the script asked for it to be compiled."""

    fn: Function
    backend: str | Function
    dynamic: bool | None
    options: Mapping[str, Any]
    exported: torch.export.ExportedProgram | None = None


class Listener(Protocol):
    def call(self, compilation: Compilation, compiled: Function, args: Any, kwargs: Any) -> Any:
        """Stands in for `compiled(*args, **kwargs)`."""

    def package(self, compilation: Compilation, build: Callable[[], Any]) -> Any:
        """Stands in for `build()`, which compiles ahead of time."""

    def foreign(self, path: object) -> None:
        """A package has been loaded that this process did not compile."""


@contextlib.contextmanager
def intercepting(listener: Listener) -> Iterator[None]:
    with patch("torch.compile", _compile_hook(listener)), ahead_of_time(listener):
        yield


def ahead_of_time(listener: Listener) -> contextlib.AbstractContextManager[None]:
    """Intercept AOTInductor only, whose packages run without Dynamo."""
    return _AheadOfTime(listener).installed()


def _compile_hook(listener: Listener) -> Function:
    real: Function = torch.compile

    @functools.wraps(real)
    def compile_(model: Any = None, **settings: Any) -> Any:
        if torch.compiler.is_compiling() or settings.get("disable") or _torch_itself_asks():
            return real(model, **settings)
        if model is None:
            return lambda model: compile_(model, **settings)
        compiled = real(model, **settings)
        backend = settings.get("backend") or INDUCTOR
        options = settings.get("options") or {}
        if backend == INDUCTOR and settings.get("mode"):
            options = entry_points.mode_options(settings["mode"])
        compilation = Compilation(model, backend, settings.get("dynamic"), options)
        if isinstance(compiled, torch.nn.Module):
            compiled.forward = _reporting(listener, compilation, compiled.forward)
            return compiled
        return compiled if isinstance(model, type) else _reporting(listener, compilation, compiled)

    return compile_


def _torch_itself_asks() -> bool:
    """Operators such as `torch.cond` compile their own parts; `Module.compile` is the user's."""
    caller = sys._getframe(2).f_code
    return caller.co_filename.startswith(_TORCH_FOLDER) and caller.co_name != "compile"


def _reporting(listener: Listener, compilation: Compilation, compiled: Function) -> Function:
    @functools.wraps(compiled)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return compiled(*args, **kwargs)
        return listener.call(compilation, compiled, args, kwargs)

    return call


class _AheadOfTime:
    """Follows a module through export, packaging and loading."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._export: Function = torch.export.export
        self._package, self._load = entry_points.aoti_functions()
        self._modules: list[tuple[object, torch.nn.Module]] = []  # each after its exported program
        self._packages: dict[object, Compilation] = {}

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with (
            patch("torch.export.export", self.export),
            entry_points.aoti_replaced(self.package, self.load),
        ):
            yield

    def export(self, mod: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        program = self._export(mod, *args, **kwargs)
        self._modules.append((program, mod))
        return program

    def package(self, exported_program: Any, *args: Any, **kwargs: Any) -> Any:
        modules = (module for program, module in self._modules if program is exported_program)
        module = next(modules, None)
        module = exported_program.module() if module is None else module
        with contextlib.suppress(Exception):  # the package keeps the weights as they are now
            module = copy.deepcopy(module)
        options = dict(kwargs.get("inductor_configs") or {})
        dynamic = bool(exported_program.range_constraints)
        compilation = Compilation(module, AOTI, dynamic, options, exported_program)
        build = functools.partial(self._package, exported_program, *args, **kwargs)
        path = self._listener.package(compilation, build)
        self._packages[_identity(path)] = compilation
        return path

    def load(self, path: Any, *args: Any, **kwargs: Any) -> Any:
        model = self._load(path, *args, **kwargs)
        if compilation := self._packages.get(_identity(path)):
            run = _reporting(
                self._listener, compilation, functools.partial(type(model).__call__, model)
            )
            members = {"__call__": staticmethod(run)}
            model.__class__ = type(type(model).__name__, (type(model),), members)
        else:
            self._listener.foreign(path)
        return model


def _identity(path: object) -> object:
    return os.path.realpath(path) if isinstance(path, str | os.PathLike) else path
