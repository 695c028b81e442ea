"""Run an ordinary script, and judge each compiled call that it makes."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import threading
import traceback
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import torch

from dtfuzz.capture import loading
from dtfuzz.capture.copies import Archive
from dtfuzz.capture.files import UserFile
from dtfuzz.capture.intercept import Compilation, Function, intercepting
from dtfuzz.capture.modes import Modes
from dtfuzz.capture.repeatable import Arguments
from dtfuzz.checking import compilers
from dtfuzz.checking.checker import Checker, as_users
from dtfuzz.checking.compilers import Compiler
from dtfuzz.checking.result import Activity, Phase
from dtfuzz.errors import first_line
from dtfuzz.results.verdict import Judgement, unjudged
from dtfuzz.targets.base import MachineFault
from dtfuzz.targets.dynamo import explain, failure_from
from dtfuzz.targets.private.pytree import tree_leaves

MAX_CALLS = 100  # judged in one script
MAX_LOCATED = 8  # searches for a wrong op in one script: each compiles several graphs
_EARLIER_CALLS = 3  # of one function, kept for a reproducer: the first ones shape what is compiled
_INCOMING = (False, True)  # the script's own incoming gradients are not known yet


class _EndOfScript(BaseException):
    """Ends the script, past any `except Exception` of its own."""


def run(source: UserFile, checker: Checker, locate_crash: Activity | None) -> None:
    listener = _ScriptListener(checker, locate_crash)
    problem = None
    try:
        with intercepting(listener):
            loading.execute(source, as_main=True)
    except _EndOfScript:
        return
    except SystemExit as stop:
        if stop.code and not listener.calls:
            problem = f"it exits before any compiled call: {loading.cause(stop, source.path)}"
    except Exception as error:
        # A report ends in the failure that it reports.
        expected = _is_failed_comparison(error) or error is listener.last_error
        if not (expected and listener.calls):
            problem = f"the script stops at {loading.cause(error, source.path)}"
    if not (problem or listener.calls):
        problem = "it neither defines fn and make_inputs nor calls a compiled function"
    if not problem and listener.missed:
        problem = f"{listener.missed:,} calls on new values are past the limit of {MAX_CALLS}"
    if problem:
        checker.begin(None, None)
        checker.announce(unjudged(problem))


class _ScriptListener:
    def __init__(self, checker: Checker, locate_crash: Activity | None) -> None:
        self.calls = self.missed = 0
        self.last_error: Exception | None = None
        self._checker, self._locate_crash = checker, locate_crash
        self._seen: set[Hashable] = set()
        self._compilers: dict[Hashable, Compiler] = {}
        self._searches = 0
        self._lock = threading.RLock()
        self._busy = False

    def call(self, compilation: Compilation, compiled: Function, args: Any, kwargs: Any) -> Any:
        with self._lock:
            if self._busy:
                return compiled(*args, **kwargs)
            with self._turn(compilation, (args, kwargs)):
                self._judge(compilation, compiled, (args, kwargs))
                return self._checker.make_real_call(compiled, (args, kwargs))

    def package(self, compilation: Compilation, build: Callable[[], Any]) -> Any:
        assert compilation.exported is not None
        with self._lock, self._turn(compilation, compilation.exported.example_inputs or ((), {})):
            self._checker.enter(Phase.COMPILING)
            try:
                path = build()
            except Exception as error:
                self._checker.announce(_packaging_failure(error))
                raise
            self.calls -= 1  # only a failed packaging counts as a call
            return path

    @contextlib.contextmanager
    def _turn(self, compilation: Compilation, arguments: Arguments) -> Iterator[None]:
        self.calls += 1
        self._checker.begin(str(compilers.target_of(compilation, arguments)), self.calls)
        self._busy = True
        try:
            yield
        except Exception as error:
            self.last_error = error
            raise
        finally:
            self._busy = False
            self._checker.begin(None, None)

    def _judge(self, compilation: Compilation, compiled: Function, arguments: Arguments) -> None:
        name = compilers.target_of(compilation, arguments)
        if (compilation, name) not in self._compilers:
            self._compilers[compilation, name] = compilers.for_script(compilation, compiled, name)
        compiler = self._compilers[compilation, name]
        if self._locate_crash:
            if self._locate_crash.call == self.calls:
                self._checker.locate_crash(compilation.fn, arguments, compiler)
                raise _EndOfScript
            return
        self._checker.enter(Phase.JUDGING)
        fingerprint = compilation, Modes.now(), _digest(arguments)
        if self.calls > MAX_CALLS:
            self.missed += fingerprint not in self._seen
            return
        self._seen.add(fingerprint)
        if refusal := _export_refuses(compilation, arguments):
            self._checker.announce(unjudged(refusal))
            return
        self._checker.locates = self._searches < MAX_LOCATED
        result = self._checker.judge(compilation.fn, arguments, compiler, _INCOMING)
        self._searches += result.is_bug or bool(result.remarks)
        if not result.is_bug and len(compiler.earlier_calls) < _EARLIER_CALLS:
            compiler.earlier_calls.append(Archive().keep(tree_leaves(arguments)))


def _is_failed_comparison(error: Exception) -> bool:
    """Torch also asserts, for one that a device is present."""
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    is_torchs = raised_in.is_relative_to(torch.__path__[0]) and "testing" not in raised_in.parts
    return isinstance(error, AssertionError) and not is_torchs


def _digest(arguments: Arguments) -> str:
    digest = hashlib.sha256()
    for leaf in tree_leaves(arguments):
        digest.update(repr((leaf.dtype, leaf.shape) if torch.is_tensor(leaf) else leaf).encode())
        with contextlib.suppress(Exception):  # not a tensor, or one without plain memory
            digest.update(leaf.detach().cpu().flatten().contiguous().view(torch.uint8).numpy())
    return digest.hexdigest()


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


def _packaging_failure(error: Exception) -> Judgement:
    try:
        return as_users(explain(failure_from(error)), error)
    except MachineFault as fault:
        return unjudged(f"this machine could not compile it: {fault}")
