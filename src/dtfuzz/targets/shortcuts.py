"""Skip work that torch does for every graph and that does not change the generated code.

Each shortcut is taken only if this torch has the place for it.
"""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any
from unittest.mock import patch

import sympy
import torch._dynamo.config
import torch._dynamo.guards
import torch._inductor.dtype_propagation
import torch._inductor.utils
from torch.utils._sympy.symbol import SymT, symbol_is_type

_REMEMBERED = 20_000  # index expressions
_SIZES = (SymT.SIZE, SymT.UNBACKED_INT, SymT.PRECOMPUTED_SIZE)
_simplify = sympy.simplify
# These only ask whether a stride is a constant, which SymPy's own evaluation has already shown.
_OF_STRIDES = ("stride_at", "simplify_index_in_vec_range")


@contextlib.contextmanager
def taken() -> Iterator[None]:
    """Patch torch and SymPy with the shortcuts while the context lasts."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(patch.object(sympy, "simplify", _quick_simplify))
        # It flushes the CPU's caches to time the guards, for a log.
        if hasattr(torch._dynamo.guards, "profile_guard_manager"):
            untimed = patch.object(torch._dynamo.guards, "profile_guard_manager", lambda *_: 0.0)
            stack.enter_context(untimed)
        if hasattr(torch._dynamo.config, "run_gc_after_compile"):
            stack.enter_context(torch._dynamo.config.patch(run_gc_after_compile=False))
        # torch 2.11 prints every graph for a trace that is off, if logging is off too.
        if not (trace := logging.getLogger("torch.__trace")).isEnabledFor(logging.DEBUG):
            stack.enter_context(patch.object(trace, "handlers", []))
        handler = getattr(torch._inductor.dtype_propagation, "DtypePropagationOpsHandler", None)
        if hasattr(handler, "_instance"):
            stack.enter_context(patch.object(handler, "__init__", _once(handler.__init__)))  # type: ignore[misc]
        yield


def _once(fill: Callable[[Any], None]) -> Callable[[Any], None]:
    """The handler is a singleton that refills itself from a table each time it is asked for."""
    filled_from = None

    def fill_if_changed(handler: Any) -> None:
        nonlocal filled_from
        rules = getattr(torch._inductor.utils, "op_dtype_propagation_rules", None)
        if rules is None or rules != filled_from:
            fill(handler)
            filled_from = rules and dict(rules)

    return fill_if_changed


def _quick_simplify(expression: Any, *args: Any, **kwargs: Any) -> Any:
    """Inductor simplifies every index, and most are as simple as can be."""
    if sys._getframe(1).f_code.co_name in _OF_STRIDES and not _is_symbolic(expression):
        return expression
    if args or kwargs or not isinstance(expression, sympy.Expr):
        return _simplify(expression, *args, **kwargs)
    terms = (term.as_coeff_Mul() for term in sympy.Add.make_args(expression))
    if all(factor.is_Integer and (rest.is_Symbol or rest is sympy.S.One) for factor, rest in terms):
        return expression
    return _remembered(expression)


def _is_symbolic(index: Any) -> bool:
    """Whether it holds a dynamic size. Products of those may need expanding before they cancel."""
    return any(symbol_is_type(symbol, _SIZES) for symbol in index.free_symbols)


@lru_cache(_REMEMBERED, typed=True)
def _remembered(expression: Any) -> Any:
    return _simplify(expression)
