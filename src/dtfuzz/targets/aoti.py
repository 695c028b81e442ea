"""AOTInductor: export, compile ahead of time, and run the library through torch's model runner."""

from __future__ import annotations

import os
import re
import tempfile
import warnings
import zipfile
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import torch
import torch._inductor

from dtfuzz.program.graph import Mode
from dtfuzz.program.scope import Scope
from dtfuzz.results.target import TargetName
from dtfuzz.targets import aoti_library, aoti_source
from dtfuzz.targets.aoti_export import Export, call_key, export_calls
from dtfuzz.targets.base import Function, Lowered, Target, Unit, Unsupported
from dtfuzz.targets.dynamo import failure_from, narrow_to_device
from dtfuzz.targets.inductor import require_cpp_compiler
from dtfuzz.targets.registry import require_device

_STDERR = 2
# Timing candidate launch configurations compiles each Triton kernel several times over.
_FAST_OPTIONS = {"triton.autotune_pointwise": False}
# What the C shim, and then the model's runtime, print before they return a bare error code.
_CAUSE = re.compile(r"(?:Exception in aoti_torch|^Error): (.+)", re.MULTILINE)


class AotiTarget(Target):
    shares_builds = True
    keeps_layouts = False

    def __init__(self, name: TargetName, *, patches_compiler: bool) -> None:
        super().__init__(name, patches_compiler=patches_compiler)
        require_cpp_compiler()
        require_device(name.device)
        self._device = torch.empty(0, device=name.device).device  # with its index filled in
        self._pending: list[aoti_library.Model] = []
        self._built: dict[aoti_library.Model, aoti_library.Library | Exception] = {}
        self._proven = False  # a shared library has been built, so its errors can be believed
        if patches_compiler and not aoti_library.has_hooks():
            self._stop_sharing("a private hook is missing")
        # A library costs three seconds however little it holds.
        self.batch_size = 32 if self.patches_compiler else 1

    def narrow(self, scope: Scope) -> Scope:
        modes = tuple(mode for mode in scope.modes if mode is not Mode.BACKWARD)
        return replace(
            narrow_to_device(scope, self.name.device_type),
            modes=modes,
            favours_constants=True,
            is_exported=True,
        )

    def lower(self, unit: Unit) -> Lowered:
        exports = export_calls(unit)
        models = [self._lower(export, unit.options) for export in exports]

        def load() -> Function:
            functions: dict[Hashable, Function | None] = {}
            for export, model in zip(exports, models, strict=True):
                functions.update(dict.fromkeys(export.serves, model.load()))
            return lambda *args: _call(functions.get(call_key(args)), args)

        return Lowered(models[0].kernels, load)

    def link(self) -> None:
        pending, self._pending = self._pending, []
        built = aoti_library.build(pending)
        self._proven |= any(isinstance(library, aoti_library.Library) for library in built.values())
        self._built.update(built)

    def reset(self) -> None:
        self._pending.clear()
        self._built.clear()

    def _lower(self, export: Export, options: Mapping[str, Any]) -> Lowered:
        # Those settings change the runtime, which a shared library replaces.
        if not self.patches_compiler or any(key.startswith("aot_inductor") for key in options):
            return self._package(export, options)
        try:
            model = aoti_library.generate(export, {**_FAST_OPTIONS, **options})
        except aoti_source.UnknownLayout as error:
            self._stop_sharing(str(error))
            return self._package(export, options)
        except Exception as error:
            raise failure_from(error, may_decline=False) from error
        self._pending.append(model)
        return Lowered(model.kernel_sources, lambda: self._load(model, export))

    def _load(self, model: aoti_library.Model, export: Export) -> Function | None:
        library = self._built[model]
        if isinstance(library, aoti_library.Library):
            with _compiler_step():
                return aoti_library.load(model, library, self._device)
        if self._proven:
            raise failure_from(library, may_decline=False) from library
        function = self._package(export, model.options).load()
        self._stop_sharing("a model that builds alone does not build in a shared library")
        return function

    def _package(self, export: Export, options: Mapping[str, Any]) -> Lowered:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad(), _compiler_step():
            path = str(Path(folder, "model.pt2"))
            torch._inductor.aoti_compile_and_package(
                export.program, package_path=path, inductor_configs=dict(options)
            )
            index = -1 if self._device.index is None else self._device.index
            model = torch._inductor.aoti_load_package(path, device_index=index)
            return Lowered(_packaged_kernels(path), lambda: model)

    def _stop_sharing(self, reason: str) -> None:
        if self.patches_compiler:
            warnings.warn(f"{self.name} builds one package per graph: {reason}", stacklevel=2)
        self.patches_compiler, self.batch_size = False, 1


@contextmanager
def _compiler_step() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise failure_from(error) from error


def _packaged_kernels(path: str) -> tuple[str, ...]:
    with zipfile.ZipFile(path) as package:
        wrapper, kernels = (
            "".join(package.read(n).decode() for n in package.namelist() if n.endswith(suffix))
            for suffix in (".wrapper.cpp", ".kernel.cpp")
        )
    return aoti_source.kernel_sources(wrapper, kernels)


def _call(model: Function | None, args: tuple[Any, ...]) -> Any:
    if model is None:
        raise Unsupported("the model was not exported for these sizes, strides or scalars")
    with _captured_stderr() as log:
        try:
            return model(*args)
        except RuntimeError as error:
            log.seek(0)
            cause = _CAUSE.search(log.read().decode(errors="replace"))
            if cause is None:
                raise
            raise RuntimeError(cause[1]) from error


@contextmanager
def _captured_stderr() -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as log:
        original = os.dup(_STDERR)
        os.dup2(log.fileno(), _STDERR)
        try:
            yield log
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
