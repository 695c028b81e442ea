"""The parts of Triton's language that its interpreter runs too slowly, or as Python would."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle


def _along(axis: int, operands: Sequence[Any], part: Any) -> list[Any]:
    index = (*[slice(None)] * axis, part)
    return [_tensor(operand.handle.data[index], operand.dtype) for operand in operands]


def _tensor(data: np.ndarray[Any, Any], dtype: Any) -> Any:
    kind = tl.block_type(dtype, list(data.shape)) if data.shape else dtype
    return tl.tensor(TensorHandle(np.atleast_1d(data), dtype), kind)


def _several(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | tl.tuple) else [result]


def reduce(given: Any, axis: Any, combine_fn: Any, keep_dims: Any = False, **_: Any) -> Any:
    """As a tree of whole blocks. The interpreter's own calls `combine_fn` for every element."""
    operands, axis = _several(given), tl.core._unwrap_if_constexpr(axis)
    shape = operands[0].handle.data.shape
    if axis is None:
        operands = [_tensor(o.handle.data.reshape(-1), o.dtype) for o in operands]
    at = (axis or 0) % len(shape)
    while operands[0].handle.data.shape[at] > 1:
        even, odd = (_along(at, operands, slice(first, None, 2)) for first in (0, 1))
        operands = _several(combine_fn(*even, *odd))
    kept = [1 if axis is None or n == at else size for n, size in enumerate(shape)]
    left = kept if keep_dims else [] if axis is None else kept[:at] + kept[at + 1 :]
    results = [_tensor(operand.handle.data.reshape(left), operand.dtype) for operand in operands]
    return results[0] if isinstance(given, tl.tensor) else tuple(results)


def scan(given: Any, axis: Any, combine_fn: Any, reverse: Any = False, **_: Any) -> Any:
    shape = _several(given)[0].handle.data.shape
    at = tl.core._unwrap_if_constexpr(axis) % len(shape)
    way = slice(None, None, -1 if reverse else 1)
    operands, step = _along(at, _several(given), way), 1
    while step < shape[at]:
        earlier = _along(at, operands, np.arange(shape[at]) - step)
        combined = _several(combine_fn(*earlier, *operands))
        done = (np.arange(shape[at]) < step).reshape(-1, *[1] * (len(shape) - at - 1))
        operands = [
            _tensor(np.where(done, old.handle.data, new.handle.data), old.dtype)
            for old, new in zip(operands, combined, strict=True)
        ]
        step *= 2
    results = _along(at, operands, way)
    return results[0] if isinstance(given, tl.tensor) else tuple(results)


class _Logic(ast.NodeTransformer):
    """Python's `not`, `and` and `or` take a whole block for true. Triton's act on each element."""

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _calling("_not", [node.operand]) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        lazy = [ast.Lambda(ast.arguments([], [], None, [], [], None, []), v) for v in node.values]
        return _calling("_join", [ast.Constant(isinstance(node.op, ast.Or)), *lazy])

    def visit_Module(self, node: ast.Module) -> Any:
        return interpreter.ASTTransformer().visit(self.generic_visit(node))


def _calling(name: str, args: list[ast.expr]) -> ast.Call:
    return ast.Call(ast.Name(f"simulated{name}", ast.Load()), args, [])


def _not(value: Any) -> Any:
    return value.__not__() if isinstance(value, tl.tensor) else not value


def _join(is_or: bool, *operands: Callable[[], Any]) -> Any:
    joined = None
    for value in (operand() for operand in operands):
        if isinstance(value, tl.tensor):
            join = value.logical_or if is_or else value.logical_and
            joined = value if joined is None else join(joined)
        elif bool(value) is is_or:
            return value
    return value if joined is None else joined


def call(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Stands in for the call of a `triton.jit` function."""
    if "interpreted" not in vars(function):
        rewriter = interpreter.FunctionRewriter(function.fn)
        rewriter.ast_transformer = _Logic()
        function.fn.__globals__.update(simulated_not=_not, simulated_join=_join)
        function.interpreted = rewriter.rewrite_ast()
    return function.interpreted(*args, **kwargs)
