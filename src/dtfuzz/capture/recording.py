"""What one call of a compiled function did, graph by graph: all that judging at depth needs.

A target fills these in, and the oracle reads them. Every tensor in them is a copy.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from torch import Tensor, fx
from torch.utils.weak import WeakIdKeyDictionary

from dtfuzz.capture.copies import Archive
from dtfuzz.capture.modes import Modes
from dtfuzz.inputs.dtypes import HALVES


@dataclass(frozen=True)
class Rewrite:
    """A pass that changed a graph."""

    stage: str
    name: str
    before: fx.GraphModule
    after: fx.GraphModule


@dataclass
class KernelRun:
    """One call of generated code."""

    graph: fx.GraphModule  # what it was generated from; it writes only to its inputs, at its end
    inputs: list[Any]
    graph_id: int | None = None  # shared by a forward graph and its backward graph
    is_backward: bool = False
    rewrites: tuple[Rewrite, ...] = ()  # that led to `graph`
    taps: dict[str, Tensor] = field(default_factory=dict)  # buffers, by the name of their node
    outputs: list[Any] = field(default_factory=list)
    inputs_after: list[Any] = field(default_factory=list)
    # Where each tensor was, for copies that are kept on another device.
    homes: WeakIdKeyDictionary = field(default_factory=WeakIdKeyDictionary)

    def at_home(self, value: Any) -> Any:
        """One of its values, on the device where the kernels had it."""
        is_away = isinstance(value, Tensor) and self.homes.get(value, value.device) != value.device
        return Archive.window(value, self.homes[value]) if is_away else value


@dataclass
class GraphRun:
    """One call of a graph that was traced from Python and handed to the back end."""

    graph: fx.GraphModule
    inputs: list[Any]
    modes: Modes
    compiled: Callable[..., Any]
    # Inside it `compiled` and its backward pass run their rewritten graphs, and no generated code.
    without_kernels: Callable[[], AbstractContextManager[Any]]
    kernel_runs: list[KernelRun] = field(default_factory=list)  # forward, then backward
    # The inputs that the graph only reads and that are too large to copy, by their position.
    shared: frozenset[int] = frozenset()


@dataclass
class Recording:
    graph_runs: list[GraphRun] = field(default_factory=list)
    # A graph did not compile whose kernels were made to store their draws, which may be the cause.
    failed_with_draws: bool = False

    @property
    def has_taps(self) -> bool:
        """Otherwise the back end is a black box."""
        return any(run.kernel_runs for run in self.graph_runs)

    @property
    def has_frozen_halves(self) -> bool:
        """Whether 16-bit weights are built into the code, perhaps with other ops folded in."""
        graphs = (kernels.graph for run in self.graph_runs for kernels in run.kernel_runs)
        held = (attrgetter(n.target)(g) for g in graphs for n in g.graph.find_nodes(op="get_attr"))
        tensors = (value for value in held if isinstance(value, Tensor))
        return any(t.dtype in HALVES and t.dim() > 1 for t in tensors)
