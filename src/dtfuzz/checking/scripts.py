"""Run an ordinary script, and judge each compiled call that it makes."""

from __future__ import annotations

import copy
import traceback
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import torch

from dtfuzz.capture import loading
from dtfuzz.capture.copies import Archive
from dtfuzz.capture.files import COMPILES_NOTHING, UserFile
from dtfuzz.capture.intercept import Compilation, Function, intercepting
from dtfuzz.capture.repeatable import Arguments, is_repeatable
from dtfuzz.checking import compilers
from dtfuzz.checking.checker import FELL_BACK, Checker
from dtfuzz.checking.compilers import Compiler, failure_of
from dtfuzz.checking.graphs import INCOMING, GraphListener
from dtfuzz.checking.result import Activity, Phase
from dtfuzz.errors import first_line
from dtfuzz.results.verdict import unjudged
from dtfuzz.targets.private.pytree import tree_leaves

MAX_CALLS = 100  # of one script, that are judged whole; later ones are sampled as a job's are
_EARLIER_CALLS = 3  # of one function, kept for a reproducer: the first ones shape what is compiled


def run(source: UserFile, checker: Checker) -> None:
    listener = ScriptListener(checker, MAX_CALLS)
    problem = None
    try:
        with intercepting(listener):
            loading.execute(source, as_main=True)
    except SystemExit as stop:
        if stop.code and not (checker.saw_difference and _is_failed_comparison(stop)):
            when = "with an error" if listener.calls else "before any compiled call"
            problem = f"it exits {when}: {loading.cause(stop, source.path)}"
    except Exception as error:
        # A report ends in the failure that it reports.
        is_reported = checker.saw_difference and _is_failed_comparison(error)
        if not (is_reported or (error is listener.last_error and listener.calls)):
            problem = f"the script stops at {loading.cause(error, source.path)}"
    if not (problem or listener.calls):
        problem = FELL_BACK if listener.asked else COMPILES_NOTHING
    if problem:
        checker.begin(Activity(Phase.FILE))
        checker.announce(unjudged(problem))


class ScriptListener(GraphListener):
    """Judges a whole call, Python and all, where that can be repeated, and else each of its graphs.

    Only a whole call shows whether Dynamo traced the Python rightly.
    """

    def __init__(self, checker: Checker, whole_calls: int = 0) -> None:
        """After its `whole_calls` it judges a sample of each graph's calls, and each package's."""
        super().__init__(checker)
        self.asked = 0
        self._whole_calls = whole_calls
        self._compilers: dict[Hashable, Compiler] = {}

    def call(self, compilation: Compilation, compiled: Function, args: Any, kwargs: Any) -> Any:
        arguments: Arguments = args, kwargs
        with self._lock:
            if self._busy or not self._takes(compilation, arguments):
                return compiled(*args, **kwargs)
            with self._turn(_activity(compilation, arguments)):
                self._judge(compilation, compiled, arguments)
                return self._checker.make_real_call(compiled, arguments)

    def package(self, compilation: Compilation, build: Callable[[], Any]) -> Any:
        assert compilation.exported is not None
        arguments: Arguments = compilation.exported.example_inputs or ((), {})
        with self._lock, self._turn(_activity(compilation, arguments)):
            self._checker.enter(Phase.COMPILING)
            try:
                path = build()
            except Exception as error:
                self._checker.announce(failure_of(error))
                raise
            self.calls -= 1  # only a failed packaging counts as a call
            return path

    def foreign(self, path: object) -> None:
        self.note_unjudged(f"it loads {path}, which another process compiled")

    def _takes(self, compilation: Compilation, arguments: Arguments) -> bool:
        """Whether this call is judged whole."""
        self.asked += 1
        is_early = self.calls < self._whole_calls
        if compilation.exported is not None:  # it has no graphs to watch
            return self._is_due(compilation) or is_early
        return is_early and is_repeatable(compilation.fn, arguments)

    def _judge(self, compilation: Compilation, compiled: Function, arguments: Arguments) -> None:
        name = compilers.target_of(compilation, arguments)
        if (compilation, name) not in self._compilers:
            self._compilers[compilation, name] = compilers.for_script(compilation, compiled, name)
        compiler = self._compilers[compilation, name]
        self._checker.enter(Phase.JUDGING)
        if refusal := _export_refuses(compilation, arguments):
            self._checker.announce(unjudged(refusal))
            return
        result = self._checker.judge(compilation.fn, arguments, compiler, INCOMING)
        self._searches += result.is_bug or bool(result.remarks)
        if not result.is_bug and len(compiler.earlier_calls) < _EARLIER_CALLS:
            compiler.earlier_calls.append(Archive().keep(tree_leaves(arguments)))


def _activity(compilation: Compilation, arguments: Arguments) -> Activity:
    return Activity(Phase.FILE, str(compilers.target_of(compilation, arguments)))


def _is_failed_comparison(error: BaseException) -> bool:
    """An exit with status 1, or an assertion. Torch also asserts, as that a device is present."""
    if isinstance(error, SystemExit):
        return error.code == 1 or not isinstance(error.code, int)
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    is_torchs = raised_in.is_relative_to(torch.__path__[0]) and "testing" not in raised_in.parts
    return isinstance(error, AssertionError) and not is_torchs


def _export_refuses(compilation: Compilation, arguments: Arguments) -> str | None:
    """A package does not check that it is called as it was exported, but its program does."""
    if compilation.exported is None:
        return None
    try:
        with torch.no_grad():
            module, (args, kwargs) = copy.deepcopy((compilation.exported.module(), arguments))
    except Exception:
        return None
    try:
        with torch.no_grad(), torch.random.fork_rng():
            module(*args, **kwargs)
    except Exception as error:
        if "Guard failed" in str(error) or "Expected input" in str(error):
            return f"it was not exported for these arguments: {first_line(error)}"
    return None
