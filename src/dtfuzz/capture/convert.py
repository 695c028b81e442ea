"""The child process that runs files and sends back programs."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from dtfuzz.capture import exports, files, loading
from dtfuzz.capture.files import BadFile, UserFile
from dtfuzz.capture.intercept import Compilation, Function, intercepting
from dtfuzz.capture.loading import CaseFile
from dtfuzz.capture.program import capture
from dtfuzz.capture.tensors import Inputs
from dtfuzz.inputs import runnable
from dtfuzz.program import codec, edit
from dtfuzz.program.graph import TABLES, GradMode, Input, Program, Tensor, is_argument
from dtfuzz.program.validate import MAX_CALLS, InvalidProgram
from dtfuzz.targets.private.pytree import tree_leaves

MAX_SCRIPT_PROGRAMS = 16
_REPORT = re.compile(r"([\w.-]+/[\w.-]+)(?:#|/issues/|/pull/)([0-9]+)", re.ASCII)

Fields = tuple[Program | None, str | None, str | None]  # of `Imported`


def serve(connection: Any) -> None:
    torch.set_num_threads(1)
    connection.send(None)
    while True:
        path = connection.recv()
        with _undone():
            connection.send(convert(path))


def convert(path: Path) -> list[Fields]:
    report = None
    try:
        source = files.read(path)
        named = _REPORT.search(ast.get_docstring(ast.parse(source.text)) or "")
        report = f"{named[1]}#{named[2]}" if named else None
        return [_finished(program, report) for program in _programs(source)]
    except (Exception, SystemExit) as error:
        return [(None, report, loading.cause(error, os.path.abspath(path)))]


def from_case(case: CaseFile, keep_arguments: bool = False) -> Program:
    """With `keep_arguments`, the program takes every leaf of the case's arguments, used or not."""
    elsewhere = []
    with contextlib.suppress(Exception):  # not every way to make a tensor works without data
        elsewhere = tree_leaves(case.inputs("meta"))
    args = case.inputs("cpu")
    with torch.set_grad_enabled(case.grad_mode is GradMode.ENABLED):
        program = capture(case.fn, args, keep_arguments=True)
    leaves = [leaf for leaf in elsewhere if isinstance(leaf, torch.Tensor | int | float)]
    for item, leaf in zip(program.arguments, leaves, strict=False):
        if isinstance(item, Tensor) and isinstance(leaf, torch.Tensor) and leaf.is_cpu:
            program = edit.with_input(program, replace(item, on_cpu=not item.shape))
    program = replace(
        compiled_as(program, case.dynamic, case.options),
        random_incoming_grad=case.random_incoming_grad,
        fullgraph=case.fullgraph,
        grad_mode=case.grad_mode,
    )
    program = with_earlier_calls(program, case.fn, case.earlier_calls("cpu"))
    return program if keep_arguments else edit.tidy(program, keep_order=True)


def compiled_as(program: Program, dynamic: bool | None, options: Mapping[str, Any]) -> Program:
    settings = {key: value for key, value in options.items() if isinstance(value, int | float)}
    tables = {key: value for key, value in options.items() if key.endswith(TABLES)}
    for key, rows in tables.items():
        for name, fields in rows.items():
            numbers = {k: v for k, v in fields.items() if isinstance(v, int | float)}
            settings |= {f"{key}.{name}.{k}": v for k, v in numbers.items()} or {
                f"{key}.{name}": True
            }
    emulates = bool(settings.pop("emulate_precision_casts", False))
    return replace(
        program, dynamic=dynamic, emulate_casts=emulates, settings=tuple(settings.items())
    )


def with_earlier_calls(program: Program, fn: Function, earlier: Sequence[object]) -> Program:
    """Those that the program can make too: a trace may hold the last call's sizes as numbers."""
    calls = []
    for args in earlier[-(MAX_CALLS - 1) :]:
        given = Inputs(fn, tree_leaves(args)).described(program.backward, ())
        pairs = zip(program.arguments, filter(is_argument, given), strict=False)
        own = {old.name: _in_place_of(old, new) for old, new in pairs}
        call = tuple(own.get(item.name, item) for item in program.inputs)
        with contextlib.suppress(Exception):
            live = runnable.make(call, "cpu")
            for node in program.nodes:
                runnable.step(program, node, live)
            calls.append(call)
    return edit.with_calls(program, [*calls, program.inputs])


def _in_place_of(old: Input, new: Input) -> Input:
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        return replace(new, name=old.name, on_cpu=old.on_cpu, domain=old.domain, limit=old.limit)
    return replace(new, name=old.name) if type(old) is type(new) else old


def _programs(source: UserFile) -> list[Program]:
    if (cases := exports.cases_in(source)) is not None:
        if not cases:
            raise BadFile("it is an exported suite that has no case in or beside it")
        return [program for case in cases for program in _programs(case)]
    if source.is_case:
        return [from_case(CaseFile.of(loading.execute(source, as_main=False)))]
    collector = _Collector()
    try:
        with intercepting(collector), torch.compiler.set_stance("force_eager"):
            loading.execute(source, as_main=True)
    except (Exception, SystemExit):
        if not collector.found:
            raise
    if not collector.found:
        raise BadFile(files.COMPILES_NOTHING)
    return list(collector.found.values())


def _finished(program: Program, report: str | None) -> Fields:
    if not program.nodes:
        return None, report, "it computes nothing with torch"
    # The same file in another folder is the same program.
    nodes = tuple(replace(node, source=None) for node in program.nodes)
    try:
        return codec.loads(codec.dumps(replace(program, nodes=nodes))), report, None
    except InvalidProgram as error:
        return None, report, str(error)


class _Collector:
    """Captures the first call of each function that a script compiles, and compiles nothing."""

    def __init__(self) -> None:
        self.found: dict[Compilation, Program] = {}
        self._busy = False

    def call(self, compilation: Compilation, compiled: Function, args: Any, kwargs: Any) -> Any:
        if self._busy or compilation in self.found or len(self.found) >= MAX_SCRIPT_PROGRAMS:
            return compilation.fn(*args, **kwargs)
        returned: list[Any] = []
        self._busy = True
        try:
            program = capture(compilation.fn, args, kwargs, on_return=returned.append)
        finally:
            self._busy = False
        # With one call, automatic dynamic shapes are static ones.
        self.found[compilation] = compiled_as(
            program, bool(compilation.dynamic), compilation.options
        )
        return returned[0] if returned else compilation.fn(*args, **kwargs)

    def package(self, compilation: Compilation, build: Callable[[], Any]) -> Any:
        assert compilation.exported is not None
        self.call(compilation, compilation.fn, *compilation.exported.example_inputs)
        raise SystemExit  # the rest of the script needs the package

    def foreign(self, path: object) -> None:
        """Such a package has no ops to capture."""


@contextlib.contextmanager
def _undone() -> Iterator[None]:
    """Keep the process-wide settings that files commonly change from reaching the next file."""
    dtype, path, modules = torch.get_default_dtype(), list(sys.path), set(sys.modules)
    with contextlib.chdir(os.getcwd()), torch.enable_grad():
        yield
    folders = tuple(folder + os.sep for folder in sys.path if folder not in path)
    for name in set(sys.modules) - modules:
        if str(vars(sys.modules[name]).get("__file__")).startswith(folders):
            del sys.modules[name]
    sys.path[:] = path
    torch.set_default_dtype(dtype)
    torch.set_default_device(None)
