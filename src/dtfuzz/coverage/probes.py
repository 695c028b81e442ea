"""Which statements of the aimed-at functions each program reaches.

`lines` reports a line only the first time. Steering needs it every time, for a few functions, so
those are compiled again from their source with a call before each statement.
"""

from __future__ import annotations

import ast
import builtins
import gc
import importlib
import inspect
import os
import pkgutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType

from dtfuzz.coverage.aim import Aim, Hunk, ResolvedAim, name_similarity
from dtfuzz.errors import UserError, first_line
from dtfuzz.ops import CATALOGUE
from dtfuzz.results.finding import Setup

_PROBE = "__dtfuzz_reach__"
_FEW_CALLERS = 6
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_reached: set[str] = set()


@dataclass(frozen=True)
class _File:
    filename: str  # as its code objects have it
    text: str
    lines: Collection[int]  # those that are aimed at


def install(aim: Aim, root: str, setup: Setup | None) -> ResolvedAim:
    """`root` is torch's folder. Whatever the aim names must be loaded by now, or be under it."""
    setattr(builtins, _PROBE, _reached.add)
    lines: list[str] = []
    words: set[str] = set()
    for file in _files(aim, root, setup):
        is_torch = file.filename.startswith(root)
        name = f"torch/{file.filename.removeprefix(root)}" if is_torch else Path(file.filename).name
        tree = ast.parse(file.text)
        functions = list(_outermost(tree))
        for function in functions:
            if aimed := _aimed_statements(function, file.lines):
                lines += (f"{name}:{line}" for line in aimed)
                words |= _words(function) | _callers_words(function, functions)
                _add_probes(function, name)
        _swap(compile(ast.fix_missing_locations(tree), file.filename, "exec", dont_inherit=True))
    if not lines:
        raise UserError(f"--aim {aim.name} holds no line inside a function, so none can be reached")
    ops = name_similarity(words, {op: [op] for op in CATALOGUE})
    return ResolvedAim(tuple(lines), ops, frozenset(words))


def take() -> frozenset[str]:
    """The statements reached since the last call: those aimed at, and the others around them."""
    reached = frozenset(_reached)
    _reached.clear()
    return reached


def _files(aim: Aim, root: str, setup: Setup | None) -> Iterator[_File]:
    if aim.dotted:
        try:
            named = inspect.unwrap(pkgutil.resolve_name(aim.dotted))
            source, first = inspect.getsourcelines(named)
            path = inspect.getfile(named)
        except (ImportError, AttributeError, ValueError, TypeError, OSError) as error:
            raise UserError(f"--aim {aim.name}: {first_line(error)}") from error
        yield _File(path, Path(path).read_text("utf-8"), range(first, first + len(source) + 1))
    elif aim.file and setup and Path(aim.file).name == Path(setup.name).name:
        yield _File(setup.name, setup.source, range(setup.source.count("\n") + 2))
    elif aim.file:
        within = os.path.relpath(aim.file, os.path.realpath(root))
        if within.startswith(os.pardir):
            raise UserError(f"--aim {aim.name} is neither the --setup file nor under {root}")
        text = _loaded(aim, root, within)
        yield _File(root + within, text, range(text.count("\n") + 2))
    for path in dict.fromkeys(hunk.path for hunk in aim.hunks):
        text = _loaded(aim, root, path)
        hunks = (hunk for hunk in aim.hunks if hunk.path == path)
        yield _File(root + path, text, {n for hunk in hunks for n in _placed(aim, hunk, text)})


def _loaded(aim: Aim, root: str, path: str) -> str:
    module = ".".join(("torch", *Path(path).with_suffix("").parts)).removesuffix(".__init__")
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"--aim {aim.name}: {first_line(error)}") from error
    return Path(root, path).read_text("utf-8")


def _placed(aim: Aim, hunk: Hunk, text: str) -> list[int]:
    """The hunk's changed lines, wherever it has been applied."""
    lines = tuple(line.rstrip() for line in text.split("\n"))
    starts = [n + 1 for n in range(len(lines)) if lines[n : n + len(hunk.text)] == hunk.text]
    if not starts:
        raise UserError(
            f"--aim {aim.name} is not applied to the torch under test: "
            f"torch/{hunk.path} differs from it near line {hunk.start}"
        )
    start = min(starts, key=lambda line: abs(line - hunk.start))
    return [start + position for position in hunk.changed]


def _outermost(node: ast.AST) -> Iterator[_Function]:
    for child in ast.iter_child_nodes(node):
        yield from [child] if isinstance(child, _Function) else _outermost(child)


def _aimed_statements(function: _Function, lines: Collection[int]) -> list[int]:
    """The innermost statement on each line. For a line of the header, it is the first one."""
    body = function.body[ast.get_docstring(function) is not None :] or function.body
    first = min(node.lineno for node in (function, *function.decorator_list))
    owners = dict.fromkeys(range(first, function.body[0].lineno), body[0].lineno)
    for node in (inner for statement in body for inner in ast.walk(statement)):
        if isinstance(node, ast.stmt):  # `walk` gives a statement before those inside it
            owners |= dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), node.lineno)
    return sorted({owner for line, owner in owners.items() if line in lines})


def _words(function: _Function) -> set[str]:
    """Its name, and the ATen ops that it is registered for or, failing that, looks at."""

    def ops(nodes: list[ast.expr] | list[ast.stmt]) -> set[str]:
        found = (n for node in nodes for n in ast.walk(node) if isinstance(n, ast.Attribute))
        return {n.attr.strip("_") for n in found if ast.unparse(n.value).endswith("aten")}

    return {function.name.strip("_")} | (ops(function.decorator_list) or ops(function.body))


def _callers_words(helper: _Function, functions: list[_Function]) -> set[str]:
    """A helper is registered for nothing, and is there for the few functions that name it."""
    if helper.decorator_list:
        return set()
    callers = [f for f in functions if f is not helper and helper.name in _names(f)]
    return set().union(*map(_words, callers)) if len(callers) <= _FEW_CALLERS else set()


@cache
def _names(function: _Function) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(function) if isinstance(node, ast.Name))


def _add_probes(function: _Function, name: str) -> None:
    def probe(statement: ast.stmt) -> ast.stmt:
        where = ast.Constant(f"{name}:{statement.lineno}")
        call = ast.Call(ast.Name(_PROBE, ast.Load()), [where], [])
        return ast.copy_location(ast.Expr(call), statement)

    for node in list(ast.walk(function)):
        for _, block in ast.iter_fields(node):
            if isinstance(block, list) and block and isinstance(block[0], ast.stmt):
                block[:] = [each for statement in block for each in (probe(statement), statement)]


def _swap(module: CodeType) -> None:
    """Give the functions that exist already, closures among them, their new code."""

    def inner(code: CodeType) -> Iterator[CodeType]:
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from (constant, *inner(constant))

    def key(code: CodeType) -> tuple[str, str, int]:
        return code.co_filename, code.co_qualname, code.co_firstlineno

    probed = {key(code): code for code in inner(module) if _PROBE in code.co_names}
    gc.unfreeze()  # frozen objects are not listed
    for item in gc.get_objects():
        if type(item) is FunctionType and key(item.__code__) in probed:
            item.__code__ = probed[key(item.__code__)]
