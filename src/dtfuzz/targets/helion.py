"""Helion: render a program as kernels with a fixed configuration, and run those."""

from __future__ import annotations

import importlib
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from dtfuzz.errors import UserError
from dtfuzz.program.graph import Mode
from dtfuzz.program.scope import ProgramKind, Scope
from dtfuzz.program.source import imports
from dtfuzz.report import helion_ops
from dtfuzz.report.foreign import helion_source
from dtfuzz.report.helion_plan import DoesNotFit
from dtfuzz.results.target import TargetName
from dtfuzz.targets.base import (
    CompileFailure,
    Function,
    Lowered,
    MachineFault,
    Target,
    Unit,
    Unsupported,
)
from dtfuzz.targets.dynamo import failure_from, headline, narrow_to_device

_COMPILERS = ("helion", "triton")
# Helion reports its own faults through the first two, and what it declines through all others.
_FAULTS = ("InternalError", "InductorLoweringError")
_NO_LOWERING = "Lowering "  # how the second begins when Inductor would call an eager kernel


class HelionTarget(Target):
    """It uses only Helion's public API, with or without `patches_compiler`."""

    def __init__(self, name: TargetName, *, patches_compiler: bool) -> None:
        super().__init__(name, patches_compiler=patches_compiler)
        if name.device_type == "cpu":
            raise UserError(
                f"{name} is not a target: Helion needs a GPU, as in {name.backend}:cuda"
            )
        try:
            self._errors = importlib.import_module("helion.exc")
        except Exception as error:
            raise UserError(
                f"{name} needs a Helion that works with this torch "
                f"(install dtfuzz's `helion` extra): {headline(error)}"
            ) from error

    def narrow(self, scope: Scope) -> Scope:
        return replace(
            narrow_to_device(scope, self.name.device_type),
            ops=tuple(op for op in scope.ops if op in helion_ops.OPS),
            modes=tuple(mode for mode in scope.modes if mode is Mode.FORWARD),
            mutates=False,
            kinds=tuple(kind for kind in scope.kinds if kind is ProgramKind.OPS),
        )

    def lower(self, unit: Unit) -> Lowered:
        if unit.program is None:
            raise Unsupported("only graphs of catalogue ops can be written as Helion kernels")
        try:
            source = helion_source(unit.program)
        except DoesNotFit as reason:
            raise Unsupported(f"it does not fit in a Helion kernel: {reason}") from reason
        kernels: list[str] = []
        module = ModuleType("dtfuzz_helion_kernels")
        # Helion finds a kernel's source through its file, and its globals through its module.
        with tempfile.TemporaryDirectory() as folder, _importable(module):
            path = Path(folder, "kernels.py")
            path.write_text(imports(source) + source)
            exec(compile(path.read_text(), path, "exec"), vars(module))
            vars(module)["jit"] = partial(self._recording, module.jit, kernels)
            compiled: Function = module.compile_fn(unit.fn, unit.calls[-1])
            try:
                compiled(*unit.calls[-1])
            except (CompileFailure, Unsupported):
                raise
            except Exception as error:
                raise self._classified(error) from error
        return Lowered(tuple(kernels), lambda: compiled)

    def launcher(self, kernel: Any, source: str, args: tuple[Any, ...]) -> Function:
        """What runs a kernel, given its Triton and its first arguments."""
        return kernel  # type: ignore[no-any-return]

    def _recording(self, jit: Function, sources: list[str], function: Function) -> Function:
        """The kernel that `jit` makes, except that its first call adds its Triton to `sources`."""
        kernel, ready = jit(function), None

        def launch(*args: Any) -> Any:
            nonlocal ready
            if ready is None:
                sources.append(kernel.bind(args).to_triton_code(kernel.configs[0]))
                ready = self.launcher(kernel, sources[-1], args)
            return ready(*args)

        return launch

    def _classified(self, error: Exception) -> CompileFailure | Unsupported | MachineFault:
        failure = failure_from(error)
        if not isinstance(failure, CompileFailure):
            return failure
        is_fault = type(error).__name__ in _FAULTS and not str(error).startswith(_NO_LOWERING)
        declined = isinstance(error, self._errors.BaseError) and not is_fault
        # The fixed configuration can ask for more shared memory than the GPU has.
        if declined or type(error).__name__ == "OutOfResources":
            return Unsupported(headline(error))
        return CompileFailure(str(failure), _innermost_frame(error))


@contextmanager
def _importable(module: ModuleType) -> Iterator[None]:
    sys.modules[module.__name__] = module
    try:
        yield
    finally:
        del sys.modules[module.__name__]


def _innermost_frame(error: BaseException) -> str | None:
    if error.__cause__ is not None and (inner := _innermost_frame(error.__cause__)):
        return inner
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        parts = Path(frame.filename).parts
        start = next((n for n, part in enumerate(parts) if part in _COMPILERS), None)
        if start is not None:
            return f"{'/'.join(parts[start:])}:{frame.name}"
    return None
