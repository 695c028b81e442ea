"""Compile pieces of a user's call on their own, with the settings that the whole call had."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dtfuzz.capture.copies import Copier
from dtfuzz.capture.modes import Modes
from dtfuzz.capture.recording import Recording
from dtfuzz.capture.repeatable import RepeatableCall
from dtfuzz.capture.trace import Piece
from dtfuzz.checking.comparison import CallPair, CompiledCall, prepare
from dtfuzz.checking.compilers import Compiler
from dtfuzz.checking.result import Phase
from dtfuzz.results.verdict import Judgement, Verdict
from dtfuzz.targets import watch
from dtfuzz.targets.base import CompileFailure, Lowered, Unit, Unsupported
from dtfuzz.targets.dynamo import explain
from dtfuzz.targets.private.pytree import tree_map_only


@dataclass(frozen=True)
class Prober:
    compiler: Compiler
    enter: Callable[[Phase], None]  # told whose code is about to run

    def run(self, piece: Piece) -> Any:
        """What the compiled piece returns."""
        target = self.compiler.probe_target()
        self.enter(Phase.COMPILING)
        with watch.errors_raised(), watch.without_graph_caches():
            lowered = target.lower(self._unit(piece, copied_arguments(piece)))
            target.link()
            compiled = lowered.load()
            assert compiled is not None
            self.enter(Phase.RUNNING)
            returned = compiled(*copied_arguments(piece))
        self.enter(Phase.JUDGING)
        return returned

    def judge(self, pieces: Sequence[Piece]) -> Iterator[Judgement]:
        """The verdict on each piece. All are built at once, and each is run when asked for."""
        self.enter(Phase.COMPILING)
        built = list(map(self._lower, pieces))
        self.enter(Phase.COMPILING)
        self.compiler.probe_target().link()
        return map(self._judge, pieces, built)

    def _unit(self, piece: Piece, arguments: tuple[Any, ...]) -> Unit:
        return Unit(piece.fn, [arguments], bool(self.compiler.dynamic), self.compiler.options)

    def _lower(self, piece: Piece) -> Lowered | Exception:
        """Lowering runs the piece, so the tensors that it captures are put back afterwards."""
        repeatable = RepeatableCall(piece.fn, (piece.arguments, {}), backward=False)
        with repeatable.open(), watch.errors_raised(), watch.without_graph_caches():
            repeatable.explore(CallPair(repeatable, Modes(), Modes()).subject.fn)
            try:
                return self.compiler.probe_target().lower(self._unit(piece, repeatable.reset()[0]))
            except (CompileFailure, Unsupported) as error:
                return error

    def _judge(self, piece: Piece, lowered: Lowered | Exception) -> Judgement:
        try:
            if isinstance(lowered, Exception):
                raise lowered
            compiled = lowered.load()
        except (CompileFailure, Unsupported) as error:
            return explain(error)
        if compiled is None:
            return Judgement(Verdict.MATCH)
        repeatable = RepeatableCall(piece.fn, (piece.arguments, {}), backward=False)
        with repeatable.open():
            pair, eager = prepare(repeatable, Modes(), (False,))
            self.enter(Phase.RUNNING)
            runs = pair.compiled(compiled)
            self.enter(Phase.JUDGING)
            call = CompiledCall(pair, eager, runs, Recording(), None, keeps_layouts=False)
            return call.decide(watch.emulates_casts(self.compiler.options)).judgement


def copied_arguments(piece: Piece) -> tuple[Any, ...]:
    return tree_map_only(Tensor, Copier(), piece.arguments)  # type: ignore[no-any-return]
