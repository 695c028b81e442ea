"""The fuzzer's generator as Hypothesis strategies, for your own property tests. Public API."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from hypothesis import assume
from hypothesis import strategies as st

from dtfuzz.capture.observe import observe
from dtfuzz.generate import orders
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.guide import Guide
from dtfuzz.inputs import runnable, values
from dtfuzz.program import source
from dtfuzz.program.graph import Program
from dtfuzz.program.scope import make_scope

__all__ = ["Graph", "graphs"]


@dataclass(frozen=True)
class Graph:
    """A function of tensors and Python scalars, with inputs that eager accepts."""

    _program: Program = field(repr=False)
    device: str

    @property
    def fn(self) -> Callable[..., Any]:
        """A new copy each time, so that Dynamo's cache never links two examples."""
        return runnable.load(self._program, self.device)  # type: ignore[no-any-return]

    def inputs(self) -> tuple[Any, ...]:
        """Fresh arguments for `fn`, which may write to them."""
        return runnable.arguments(self._program, self.device)[: len(self._program.arguments)]

    @property
    def ops(self) -> tuple[str, ...]:
        return self._program.ops

    @property
    def source(self) -> str:
        """The graph as a case file for `dtfuzz check`."""
        return source.case_file(self._program)

    def __repr__(self) -> str:
        return f"Graph(\n{self.source})"


class _Drawn(Choices):
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def below(self, limit: int) -> int:
        if limit < 1:  # as `random` says it, which the generator expects
            raise ValueError("there is nothing to choose from")
        return self._draw(st.integers(0, limit - 1))


def graphs(
    *,
    ops: Iterable[str] = (),
    skip_ops: Iterable[str] = (),
    dtypes: Iterable[str] = (),
    modes: Iterable[str] = ("forward",),
    max_ops: int = 4,
    device: str = "cpu",
    programs: Iterable[str] = ("ops",),
) -> st.SearchStrategy[Graph]:
    """Graphs narrowed as by the flags of `dtfuzz run`. `max_ops` limits `ops` programs only."""
    if max_ops < 1:
        raise ValueError("max_ops must be at least 1")
    scope = replace(make_scope(ops, skip_ops, dtypes, modes, programs), draws_settings=False)
    guide = Guide(scope, None)

    @st.composite
    def drawn(draw: st.DrawFn) -> Graph:
        choices = _Drawn(draw)
        with warnings.catch_warnings(action="ignore"), torch.enable_grad():
            program = orders.draw(choices, scope, guide, max_ops)
            assume(program is not None)
            assert program is not None
            if not program.is_chain:
                return Graph(program, device)
            chosen = choices.pick(values.input_sets(program, choices.below(2**16)))
            graph = Graph(runnable.with_values(program, chosen), device)
            try:
                observe(graph.fn, graph.inputs(), program.random_incoming_grad)
            except (RuntimeError, IndexError, ValueError, ArithmeticError):
                return Graph(program, device)
        return graph

    return drawn()
