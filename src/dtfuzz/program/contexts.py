"""Contexts: the higher-order functions that a run of statements can be the body of.

The run becomes a function, and its context says how that is called. All but `grad` and `jvp` give
what the statements give alone. A context need not know which bodies it takes: eager decides that.
"""

from __future__ import annotations

from enum import StrEnum


class Context(StrEnum):
    CHECKPOINT = "checkpoint"
    REGION = "nested_compile_region"
    COND = "cond"
    WHILE_LOOP = "while_loop"
    SCAN = "scan"
    VMAP = "vmap"
    GRAD = "grad"
    JVP = "jvp"


# The body is `{f}`. It takes `{all}` that its statements read, or only the first of those, `{x}`.
CALLS = {
    Context.CHECKPOINT: "checkpoint({f}, {all}, use_reentrant=False)",
    Context.REGION: "torch.compiler.nested_compile_region({f})({all})",
    Context.COND: "torch.cond({x}.sum() > 0, {f}, {f}, ({x},))",
    Context.WHILE_LOOP: "torch.while_loop(lambda i, x: i < 1, lambda i, x: (i + 1, {f}(x)), "
    "({x}.new_zeros((), dtype=torch.int64), {x}))[1]",
    Context.SCAN: "scan(lambda c, x: (c + x, {f}(c)), {x} * 0, torch.stack([{x}, {x}]))[1][1]",
    Context.VMAP: "torch.vmap({f})(torch.stack([{x} * 2, {x}]))[1]",
    Context.GRAD: "torch.func.grad(lambda x: {f}(x).square().sum())({x})",
    Context.JVP: "torch.func.jvp({f}, ({x},), ({x} + 1,))[1]",
}
