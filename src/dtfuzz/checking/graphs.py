"""Judge compiled graphs where they run, and repeat none of the Python around them.

A sampled call of a graph is first made on copies of its tensors, compiled and in eager, like any
call that `check` judges. The job's own call then goes ahead. A graph that is too large for that is
judged from the job's own call, one kernel at a time.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from dtfuzz.capture.copies import is_plain
from dtfuzz.capture.intercept import Function
from dtfuzz.capture.modes import Modes
from dtfuzz.capture.places import interpret
from dtfuzz.capture.recording import GraphRun, KernelRun
from dtfuzz.capture.repeatable import Arguments, fits
from dtfuzz.capture.state import SavedState
from dtfuzz.checking import compilers
from dtfuzz.checking.checker import Checker
from dtfuzz.checking.compilers import Compiler, cannot_follow, failure_of
from dtfuzz.checking.result import Activity, CheckResult, Phase
from dtfuzz.oracle.depth.judge import judge_part
from dtfuzz.results.verdict import Verdict, unjudged
from dtfuzz.targets import taps, watch
from dtfuzz.targets.private import collectives, subclasses
from dtfuzz.targets.private.dispatch import backward_node_number
from dtfuzz.targets.private.isolation import unobserved, without_function_modes
from dtfuzz.targets.private.pytree import tree_map_only
from dtfuzz.targets.private.versions import version_of
from dtfuzz.targets.watch import Graph

MAX_LOCATED = 8  # searches for a wrong op in one process: each compiles several graphs
INCOMING = (False, True)  # the job's own incoming gradients are not known yet
# Each of a graph's early calls is due, and then each that doubles the count. Past its first call,
# one that is due waits while judging has had more than its share of the time.
EARLY_CALLS = 16
FREE_SECONDS, TIME_SHARE = 2.0, 0.05
_STRAY = "it runs code of Inductor's that did not come through torch.compile in this process"
_TOO_LARGE = "it is too large to repeat, and this back end has no taps"


@dataclass
class _History:
    """What has become of one graph's calls."""

    number: int
    calls: int = 0
    judged: int = 0  # the last call that was
    test: str | None = None  # in which that call was made
    is_wrong: bool = False


class GraphListener:
    """Stands in for each call of a compiled graph in this process."""

    def __init__(self, checker: Checker) -> None:
        self.calls = 0  # that were given a number, to be judged
        self.last_error: Exception | None = None
        self._checker = checker
        self._histories: dict[Hashable, _History] = {}
        self._searches = 0
        self._lock = threading.RLock()
        self._busy = False
        self._started, self._spent = time.monotonic(), 0.0
        checker.watch.on_call, checker.watch.on_failure = self.call_graph, self.note_failure
        checker.watch.on_stray = partial(self.note_unjudged, _STRAY)

    def call_graph(self, graph: Graph, inputs: tuple[Any, ...]) -> Any:
        # Autograd may run a repeat's backward pass on a thread of its own.
        is_ours = self._busy and backward_node_number() is not None
        with contextlib.nullcontext() if is_ours else self._lock:
            if self._busy:  # it is part of the call that is being judged
                history = self._history(graph)
                history.judged = history.judged or 1
                return graph.compiled(*inputs)
            if not self._is_due(graph):
                return graph.compiled(*inputs)
            with self._turn(self._activity(graph, (inputs, {}))):
                return self._judge_graph(graph, inputs)

    def note_failure(self, graph: Graph, error: Exception) -> None:
        """The back end has failed. The job may go on in eager, or catch the error."""
        if not self._busy:
            with self._turn(self._activity(graph, (graph.examples, {}))):
                self._checker.announce(failure_of(error))
            self.last_error = error

    def note_unjudged(self, reason: str) -> None:
        """The job runs compiled code of which no eager form is known."""
        if not self._busy:
            with self._lock, self._turn(Activity(Phase.FILE)):
                self._checker.announce(unjudged(reason))

    def _history(self, compiled: Hashable) -> _History:
        if compiled not in self._histories:
            self._histories[compiled] = _History(len(self._histories) + 1)
        return self._histories[compiled]

    def _is_due(self, compiled: Hashable) -> bool:
        """Count a call, and say whether it is to be judged."""
        history, test = self._history(compiled), _current_test()
        history.calls += 1
        if history.is_wrong:
            return False
        if history.judged and test == history.test:
            is_next = history.calls <= EARLY_CALLS or history.calls >= 2 * history.judged
            share = FREE_SECONDS + TIME_SHARE * (time.monotonic() - self._started)
            if not is_next or self._spent > share:
                return False
        history.judged, history.test = history.calls, test
        return True

    def _activity(self, graph: Graph, arguments: Arguments) -> Activity:
        target = str(compilers.target_of(graph.compilation, arguments))
        return Activity(Phase.FILE, target, graph=f"{self._history(graph).number}, {graph.name}")

    @contextlib.contextmanager
    def _turn(self, activity: Activity) -> Iterator[None]:
        """The time in which one call is judged. One without a number gets the next."""
        if activity.call is None:
            self.calls += 1
            rank = torch.distributed.get_rank() if collectives.is_distributed() else None
            activity = replace(activity, call=self.calls, rank=rank, test=_current_test())
        was_busy, before = self._busy, self._checker.progress
        self._busy, self._checker.locates = True, self._searches < MAX_LOCATED
        self._checker.begin(activity)
        try:
            yield
        except Exception as error:
            self.last_error = error
            raise
        finally:
            self._busy = was_busy
            self._checker.begin(before)

    def _judge_graph(self, graph: Graph, inputs: tuple[Any, ...]) -> Any:
        checker = self._checker
        name = compilers.target_of(graph.compilation, (inputs, {}))
        compiler = compilers.for_script(graph.compilation, graph.compiled, name)
        has_wrappers = any(map(subclasses.is_wrapper, inputs))
        if fits(inputs):
            with self._apart(stands_in=True):
                result = self._judge_repeats(graph, inputs, compiler)
            if not _ran_out_of_memory(result):
                is_alike = not (has_wrappers or collectives.communicates(graph.module))
                return checker.make_real_call(graph.compiled, (inputs, {}), compares=is_alike)
        return _Piecewise(self, graph, compiler).call(inputs)

    def _judge_repeats(
        self, graph: Graph, inputs: tuple[Any, ...], compiler: Compiler
    ) -> CheckResult:
        try:
            fn, compiled, arguments = repeatable_form(graph, inputs)
        except Exception as error:
            return self._checker.announce(cannot_follow(error))
        compiler = replace(compiler, build=lambda _: compiled, seeks_remarks=False)
        result = self._checker.judge(fn, (arguments, {}), compiler, INCOMING)
        self._note(graph, result)
        return result

    def _note(self, compiled: Hashable, result: CheckResult) -> None:
        self._searches += result.is_bug
        self._history(compiled).is_wrong |= result.is_bug

    @contextlib.contextmanager
    def _apart(self, stands_in: bool) -> Iterator[None]:
        """Nothing that is done inside reaches the job or its other ranks. Its time is counted."""
        started, compiling = time.monotonic(), self._checker.compile_seconds
        state = SavedState([])
        with (
            unobserved(),
            without_function_modes(),
            collectives.kept_local(stands_in),
            taps.without_cuda_graphs(),
        ):
            try:
                yield
            finally:
                with contextlib.suppress(RuntimeError):  # a bug may have poisoned the device
                    state.restore()
                # The job would have had to compile the backward pass itself.
                compiling = self._checker.compile_seconds - compiling
                self._spent += time.monotonic() - started - compiling


class _Piecewise:
    """Judges the job's own call of a graph: its rewrites, and each run of its kernels."""

    def __init__(self, listener: GraphListener, graph: Graph, compiler: Compiler) -> None:
        self._listener, self._graph, self._compiler = listener, graph, compiler
        self._checker = listener._checker
        self._activity = self._checker.progress
        self._worst: CheckResult | None = None

    def call(self, inputs: tuple[Any, ...]) -> Any:
        before = _versions(inputs)
        self._checker.enter(Phase.RUNNING)
        with taps.following(self._judge):
            returned = self._graph.compiled(*inputs)
        if self._worst is None:
            self._checker.announce(unjudged(_TOO_LARGE))
            return returned
        pairs = enumerate(zip(before, _versions(inputs), strict=True))
        unwritten = frozenset(n for n, (old, new) in pairs if old is not None and old == new)
        with unobserved():
            module, compiled, parts = _on_plain_tensors(self._graph, inputs)
            parts = tree_map_only(Tensor, lambda tensor: tensor.data, parts)
        shared = unwritten if module is self._graph.module else frozenset()
        run = GraphRun(module, list(parts), Modes.now(), compiled, taps.without_kernels, [], shared)
        self._judge(run)
        return returned

    def _judge(self, run: GraphRun | KernelRun) -> None:
        if self._worst and self._worst.is_bug:
            return
        listener, is_rewrite = self._listener, isinstance(run, GraphRun)
        with listener._turn(self._activity), listener._apart(stands_in=is_rewrite):
            self._checker.enter(Phase.JUDGING)
            decision = judge_part(run, watch.emulates_casts(self._compiler.options))
            order = list(Verdict).index
            if not self._worst or order(decision.judgement.verdict) > order(self._worst.verdict):
                with Modes().entered():
                    self._worst = self._checker.conclude(decision, self._compiler)
                listener._note(self._graph, self._worst)


def repeatable_form(
    graph: Graph, inputs: Sequence[Any]
) -> tuple[Function, Function, tuple[Any, ...]]:
    """The graph in eager and compiled, and arguments that the job's autograd never sees."""
    module, compiled, parts = _on_plain_tensors(graph, inputs)
    aliases: dict[int, Tensor] = {}

    def alias(tensor: Tensor, learns: bool) -> Tensor:
        if not is_plain(tensor):
            raise TypeError(f"an input is a {type(tensor).__name__} with no plain memory")
        return aliases.setdefault(id(tensor), _alias(tensor, learns))

    owners = [value for value in inputs for _ in subclasses.plain_parts(value)]
    arguments = (
        tree_map_only(Tensor, partial(alias, learns=_learns(owner)), part)
        for part, owner in zip(parts, owners, strict=True)
    )
    return partial(interpret, module), taps.tapped(module, compiled), tuple(arguments)


def _on_plain_tensors(
    graph: Graph, inputs: Sequence[Any]
) -> tuple[torch.fx.GraphModule, Callable[..., Any], list[Any]]:
    if not any(map(subclasses.is_wrapper, (*inputs, *graph.example_outputs))):
        return graph.module, graph.compiled, list(inputs)
    parts = [part for value in inputs for part in subclasses.plain_parts(value)]
    return *subclasses.beneath(graph.module, graph.compiled, inputs), parts


def _learns(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _alias(tensor: Tensor, learns: bool) -> Tensor:
    """It shares the tensor's memory, but not its history, its hooks or its count of writes."""
    learns &= tensor.is_floating_point() or tensor.is_complex()
    with torch.inference_mode(tensor.is_inference()), torch.enable_grad():
        if isinstance(tensor, torch.nn.Parameter):
            return torch.nn.Parameter(tensor.data, learns)
        alias = tensor.data.requires_grad_(learns)
        alias = alias if tensor.is_leaf else alias.view_as(alias)
        tangent = forward_ad.unpack_dual(tensor).tangent
        return alias if tangent is None else forward_ad.make_dual(alias, tangent.clone())


def _versions(inputs: Sequence[Any]) -> list[int | None]:
    return [version_of(value) if isinstance(value, Tensor) else None for value in inputs]


def _ran_out_of_memory(result: CheckResult) -> bool:
    return result.verdict is Verdict.UNJUDGED and "out of memory" in (result.reason or "").lower()


def _current_test() -> str | None:
    """The node id of the running test, which pytest follows with its phase."""
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0] or None
