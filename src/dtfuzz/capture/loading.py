"""Run a user's file in this process, and say where in it something happened."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import multiprocess
import torch

from dtfuzz.capture.files import BadFile, UserFile
from dtfuzz.errors import UserError, first_line
from dtfuzz.program.graph import GradMode
from dtfuzz.results.finding import Setup

_LIBRARIES = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(multiprocess.__file__) + os.sep,
    "<",  # generated and frozen code
)
SETUP_MODULE = "dtfuzz_setup"
_CASE_MODULE = "dtfuzz_case"  # not "__main__", so that a reproducer's main block stays idle


@dataclass(frozen=True)
class CaseFile:
    fn: Callable[..., Any]
    make_inputs: Callable[[str], Any]
    make_earlier_inputs: Callable[[str], Any] | None
    make_earlier_calls: Callable[[str], Any] | None
    dynamic: bool | None
    fullgraph: bool
    grad_mode: GradMode
    options: Mapping[str, Any]
    random_incoming_grad: bool

    @classmethod
    def of(cls, names: Mapping[str, Any]) -> CaseFile:
        for name in ("fn", "make_inputs"):
            if not callable(names.get(name)):
                raise BadFile(f"{name} is not a function")
        if not isinstance(options := names.get("OPTIONS") or {}, Mapping):
            raise BadFile("OPTIONS is not a dictionary of Inductor settings")
        if names.get("INCOMING_GRAD", "ones") not in ("ones", "random"):
            raise BadFile('INCOMING_GRAD is neither "ones" nor "random"')
        if (grad_mode := names.get("GRAD_MODE", GradMode.ENABLED)) not in list(GradMode):
            raise BadFile(f"GRAD_MODE is none of {', '.join(repr(m.value) for m in GradMode)}")
        dynamic = names.get("DYNAMIC", False)
        return cls(
            fn=names["fn"],
            make_inputs=names["make_inputs"],
            make_earlier_inputs=names.get("make_earlier_inputs"),
            make_earlier_calls=names.get("make_earlier_calls"),
            dynamic=None if dynamic is None else bool(dynamic),
            fullgraph=bool(names.get("FULLGRAPH")),
            grad_mode=GradMode(grad_mode),
            options=options,
            random_incoming_grad=names.get("INCOMING_GRAD") == "random",
        )

    def inputs(self, device: str) -> tuple[Any, ...]:
        return _arguments(self.make_inputs(device))

    def earlier_calls(self, device: str) -> list[tuple[Any, ...]]:
        """The arguments of each call that is made before the one that counts."""
        made = self.make_earlier_calls(device) if self.make_earlier_calls else []
        if not isinstance(made, tuple | list):
            raise BadFile(f"make_earlier_calls must return a list, not {type(made).__name__}")
        single = [self.make_earlier_inputs(device)] if self.make_earlier_inputs else []
        return list(map(_arguments, (*single, *made)))


def execute(source: UserFile, *, as_main: bool) -> dict[str, Any]:
    """Run the file as `python FILE` would, or as an import would, and return its globals."""
    module = ModuleType("__main__" if as_main else _CASE_MODULE)
    module.__file__ = source.path
    sys.modules[module.__name__] = module
    sys.argv = [source.path]
    sys.path.insert(0, os.path.dirname(source.path))
    sys.dont_write_bytecode = True
    torch.manual_seed(0)  # a file that sets no seed still gets the same verdict each time
    exec(compile(source.text, source.path, "exec", dont_inherit=True), vars(module))
    return vars(module)


def apply_setup(setup: Setup) -> None:
    module = sys.modules[SETUP_MODULE] = ModuleType(SETUP_MODULE)
    module.__file__ = setup.name
    try:
        exec(compile(setup.source, setup.name, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise UserError(f"--setup {setup.name}, {cause(error, setup.name)}") from error


def is_library(file: str) -> bool:
    """Whether it is torch's, dtfuzz's or generated, and so no place to send a user to."""
    return file.startswith(_LIBRARIES)


def current_line() -> str | None:
    """The innermost file:line on the stack that is the user's."""
    frame = inspect.currentframe()
    while frame and is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else None


def cause(error: BaseException, path: str) -> str:
    """One line on why the file at `path` stopped."""
    if isinstance(error, BadFile):
        return str(error)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
    return (f"line {frames[-1].lineno}: " if frames else "") + first_line(error).removesuffix(": ")


def _arguments(made: object) -> tuple[Any, ...]:
    if isinstance(made, torch.Tensor):
        return (made,)
    if not isinstance(made, tuple | list):
        raise BadFile(f"make_inputs must return a tuple of arguments, not {type(made).__name__}")
    return tuple(made)
