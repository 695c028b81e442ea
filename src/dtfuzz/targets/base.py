"""The interface that every target implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dtfuzz.program.graph import Program, Setting
from dtfuzz.program.scope import Scope
from dtfuzz.results.target import TargetName

Function = Callable[..., Any]


class CompileFailure(Exception):
    """The compiler failed on a function that eager runs: a finding."""

    def __init__(self, message: str, frame: str | None = None) -> None:
        super().__init__(message)
        self.frame = frame  # the innermost compiler frame, as "path/in/torch.py:function"


class TooSlow(CompileFailure):
    """The compiler did not finish in time."""


class Unsupported(Exception):
    """The target declines the function, as it may: counted, never filed."""


Problem = CompileFailure | Unsupported


class MachineFault(Exception):
    """Out of memory, a full disk, a killed or broken C++ compiler: never a torch bug."""


@dataclass(frozen=True)
class Unit:
    """One function to compile."""

    fn: Function
    calls: Sequence[tuple[Any, ...]]  # arguments, one tuple per distinct call; may be mutated
    dynamic: bool | None = False
    options: Mapping[str, Any] = field(default_factory=dict)  # Inductor settings
    program: Program | None = None  # when the function was rendered from one
    fullgraph: bool = False


@dataclass(frozen=True)
class Lowered:
    kernels: tuple[str, ...]  # generated source
    # Call after `Target.link`. Returns the compiled function, or None from a target that only
    # type-checks. Raises CompileFailure or Unsupported.
    load: Callable[[], Function | None]
    launches: tuple[Setting, ...] = ()  # they fix what autotuning would leave to chance


class Target(ABC):
    """Compiles for one back end and device, in two steps so that builds can be shared."""

    batch_size = 1  # graphs worth lowering before one `link`
    shares_builds = False  # on a GPU, graphs are otherwise lowered and run one by one
    keeps_layouts = True  # it promises eager's strides, and that outputs share memory as there
    pack_options: Mapping[str, Any] = {}  # Inductor settings that make a pack of cells cheaper
    exploring = False  # the next `link` is for new graphs, and need not use the shipping flags
    unoptimised = False  # it must not use them

    def __init__(self, name: TargetName, *, patches_compiler: bool) -> None:
        """Without `patches_compiler`, only the public API is used.

        Raises UserError if it cannot run here.
        """
        self.name = name
        self.patches_compiler = patches_compiler

    @property
    def device(self) -> str:
        """Where inputs live and eager runs."""
        return "cpu" if self.name.lacks_device else self.name.device

    def narrow(self, scope: Scope) -> Scope:
        """The part of `scope` that this target can take."""
        return scope

    @abstractmethod
    def lower(self, unit: Unit) -> Lowered:
        """Generate code. Raises CompileFailure, Unsupported or MachineFault."""

    def link(self) -> None:  # noqa: B027
        """Build what `lower` has put off. One bad graph must not sink the rest."""

    def reset(self) -> None:  # noqa: B027
        """Forget every function compiled so far."""
