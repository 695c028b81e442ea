"""The statements of a user's files that define their custom ops, so that a case can stand alone."""

from __future__ import annotations

import ast
import linecache
import re
import sys
from collections.abc import Collection

from dtfuzz.capture.loading import SETUP_MODULE, is_library
from dtfuzz.ops import op_of

_REGISTRARS = re.compile(r"library|custom_op|triton_op|Library")
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def of_ops(ops: Collection[str]) -> str:
    """Python that defines those of these ops that some loaded file of the user's defines."""
    spaces = {op.partition(".")[0] for op in ops if op_of(op).is_overload} - {"aten", "prims"}
    if not spaces:
        return ""
    named = re.compile(f"[\"']({'|'.join(map(re.escape, sorted(spaces)))})(::|[\"'])")
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or is_library(file) or name == SETUP_MODULE:
            continue
        text = "".join(linecache.getlines(file)) if file.endswith(".py") else ""
        if named.search(text) and _REGISTRARS.search(text):
            is_installed = "site-packages" in file
            found[file] = f"import {name}" if is_installed else _slice(ast.parse(text), named)
    return "\n".join(filter(None, found.values()))


def _slice(tree: ast.Module, named: re.Pattern[str]) -> str:
    """The statements that register an op, and whatever those read."""
    registrars: set[str] = set()  # such as the op itself, whose `register_fake` comes later
    kept = []
    for statement in tree.body:
        is_definition = isinstance(statement, _DEFINITIONS)
        heads = statement.decorator_list if is_definition else [statement]  # type: ignore[attr-defined]
        if any(named.search(ast.unparse(h)) or _registers(h, registrars) for h in heads):
            kept.append(statement)
            registrars |= _bound(statement)
    for statement in kept:  # which grows
        read = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        read -= _locals(statement)
        kept += [s for s in tree.body if s not in kept and not read.isdisjoint(_bound(s))]
    return "\n".join(ast.unparse(statement) for statement in tree.body if statement in kept)


def _registers(head: ast.AST, registrars: set[str]) -> bool:
    """Whether it is `op.method`, `op.method(...)` or `library.function(op, ...)`."""
    match head.value if isinstance(head, ast.Expr) else head:
        case ast.Attribute(ast.Name(name)) | ast.Call(ast.Attribute(ast.Name(name))) if (
            name in registrars
        ):
            return True
        case ast.Call(function, [ast.Name(name), *_]) if name in registrars:
            return "register" in ast.unparse(function) or "impl" in ast.unparse(function)
    return False


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    return _locals(statement) if isinstance(statement, ast.Assign | ast.AnnAssign) else set()


def _locals(statement: ast.stmt) -> set[str]:
    nodes = list(ast.walk(statement))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}
