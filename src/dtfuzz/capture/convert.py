"""The child process that runs files and sends back programs."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from dtfuzz.capture import exports, files, loading, parsing, tensors, tracing
from dtfuzz.capture.files import BadFile, Source
from dtfuzz.capture.intercept import Compilation, Function, intercepting
from dtfuzz.capture.loading import CaseFile
from dtfuzz.program import codec, edit
from dtfuzz.program.graph import Input, Program, Role, Scalar, Tensor
from dtfuzz.program.validate import InvalidProgram, validate

MAX_SCRIPT_PROGRAMS = 16
_REPORT = re.compile(r"([\w.-]+/[\w.-]+)(?:#|/issues/|/pull/)([0-9]+)", re.ASCII)

Traced = tuple[Program, tuple[str, ...]]  # with the calls that were cut out
Fields = tuple[Program | None, tuple[str, ...], str | None, str | None]  # of `Imported`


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
        return [_finished(*traced, report) for traced in _programs(source)]
    except (Exception, SystemExit) as error:
        return [(None, (), report, loading.cause(error, os.path.abspath(path)))]


def from_case(
    case: CaseFile, definition: ast.FunctionDef | None, keep_arguments: bool = False
) -> Traced:
    """`definition` is the syntax of the case's function, where that is known."""
    args = case.inputs("cpu")
    skipped: tuple[str, ...] = ()
    try:
        program = _parsed(case, definition, args)
    except (parsing.NotRendered, InvalidProgram):
        names = [tracing.argument_name(n) for n in range(len(tree_leaves(args)))]
        arguments = _arguments(names, args, case)
        program, skipped = tracing.trace(case.fn, case.inputs("cpu"), {}, arguments)
        # Mutated arguments are written back in their order, so a bug may depend on it.
        program = program if keep_arguments else edit.tidy(program, keep_order=True)
    program = replace(
        program,
        dynamic=case.dynamic,
        emulate_casts=bool(case.options.get("emulate_precision_casts")),
        random_incoming_grad=case.random_incoming_grad,
    )
    return program, skipped


def definition_of(fn: object, text: str) -> ast.FunctionDef | None:
    code = getattr(getattr(fn, "forward", fn), "__code__", None)
    functions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
    return next(
        (
            f
            for f in functions
            if code and (f.name, f.lineno) == (code.co_name, code.co_firstlineno)
        ),
        None,
    )


def _programs(source: Source) -> list[Traced]:
    if (cases := exports.cases_in(source)) is not None:
        if not cases:
            raise BadFile("it is an exported suite that has no case in or beside it")
        return [traced for case in cases for traced in _programs(case)]
    if source.is_case:
        case = CaseFile.of(loading.execute(source, as_main=False))
        return [from_case(case, definition_of(case.fn, source.text))]
    collector = _Collector()
    try:
        with intercepting(collector), torch.compiler.set_stance("force_eager"):
            loading.execute(source, as_main=True)
    except (Exception, SystemExit):
        if not collector.found:
            raise
    if not collector.found:
        raise BadFile("it neither defines fn and make_inputs nor calls a compiled function")
    return list(collector.found.values())


def _finished(program: Program, skipped: tuple[str, ...], report: str | None) -> Fields:
    if not program.nodes:
        return None, skipped, report, "it makes no call that the catalogue holds"
    try:
        return codec.loads(codec.dumps(tensors.with_domains(program))), skipped, report, None
    except InvalidProgram as error:
        return None, skipped, report, str(error)


def _parsed(case: CaseFile, definition: ast.FunctionDef | None, args: tuple[Any, ...]) -> Program:
    if definition is None or len(names := parsing.parameters(definition)) != len(args):
        raise parsing.NotRendered
    pairs = zip(names, args, strict=True)
    parsed = parsing.parse(definition, [n for n, a in pairs if not isinstance(a, torch.Tensor)])
    held = _captured(case.fn)
    inputs = [*_arguments(list(names), args, case), *(tensors.describe(*item) for item in held)]
    stays = {name for name, tensor, _ in _captured(case.fn) if _stays_on_cpu(tensor)}
    inputs = [
        replace(item, on_cpu=True) if isinstance(item, Tensor) and item.name in stays else item
        for item in inputs
    ]
    return validate(Program(tuple(inputs), parsed.nodes, parsed.outputs, autocast=parsed.autocast))


def _captured(fn: object) -> list[tuple[str, torch.Tensor, Role]]:
    if not isinstance(fn, torch.nn.Module):
        return []
    groups: dict[Role, list[tuple[str, Any]]] = {
        Role.ATTRIBUTE: [(k, v) for k, v in vars(fn).items() if isinstance(v, torch.Tensor)],
        Role.BUFFER: list(fn.named_buffers()),
        Role.PARAMETER: list(fn.named_parameters()),
    }
    return [(name, tensor, role) for role, group in groups.items() for name, tensor in group]


def _arguments(names: list[str], args: Any, case: CaseFile | None = None) -> list[Input]:
    """With a `case`, its function is left holding the tensors that it made for another device."""
    leaves = tree_leaves(args)
    earlier = tree_leaves(case.earlier_inputs("cpu")) if case else []
    elsewhere = []
    with contextlib.suppress(Exception):  # not every way to make a tensor works without data
        elsewhere = tree_leaves(case.inputs("meta")) if case else []
    earlier, elsewhere = (
        o if len(o) == len(leaves) else [None] * len(leaves) for o in (earlier, elsewhere)
    )
    inputs: list[Input] = []
    seen: dict[str, torch.Tensor] = {}
    for name, leaf, before, other in zip(names, leaves, earlier, elsewhere, strict=True):
        if isinstance(leaf, torch.Tensor):
            shape = tuple(getattr(before, "shape", leaf.shape))
            described = replace(
                tensors.describe(name, leaf),
                on_cpu=_stays_on_cpu(other),
                alias_of=next((n for n, t in seen.items() if tensors.same_window(t, leaf)), None),
                earlier_shape=None if shape == leaf.shape else shape,
            )
            inputs.append(described)
            seen[name] = leaf
        elif isinstance(leaf, int | float):
            changed = isinstance(before, int | float) and repr(before) != repr(leaf)
            inputs.append(Scalar(name, leaf, before if changed else None))
    return inputs


def _stays_on_cpu(made_for_another_device: object) -> bool:
    tensor = made_for_another_device
    return isinstance(tensor, torch.Tensor) and tensor.is_cpu and tensor.dim() == 0


class _Collector:
    """Traces the first call of each function that a script compiles, and compiles nothing."""

    def __init__(self) -> None:
        self.found: dict[Compilation, Traced] = {}
        self._busy = False

    def call(self, compilation: Compilation, compiled: Function, args: Any, kwargs: Any) -> Any:
        if self._busy or compilation in self.found or len(self.found) >= MAX_SCRIPT_PROGRAMS:
            return compilation.fn(*args, **kwargs)
        returned = []

        def fn(*args: Any, **kwargs: Any) -> Any:
            returned.append(compilation.fn(*args, **kwargs))
            return returned[0]

        names = [tracing.argument_name(n) for n in range(len(tree_leaves((args, kwargs))))]
        self._busy = True
        try:
            program, skipped = tracing.trace(fn, args, kwargs, _arguments(names, (args, kwargs)))
        finally:
            self._busy = False
        emulates = bool(compilation.options.get("emulate_precision_casts"))
        program = replace(program, dynamic=compilation.dynamic, emulate_casts=emulates)
        self.found[compilation] = edit.tidy(program, keep_order=True), skipped
        return returned[0] if returned else compilation.fn(*args, **kwargs)

    def package(self, compilation: Compilation, build: Callable[[], Any]) -> Any:
        assert compilation.exported is not None
        self.call(compilation, compilation.fn, *compilation.exported.example_inputs)
        raise SystemExit  # the rest of the script needs the package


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
