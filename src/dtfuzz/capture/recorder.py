"""Hand each ATen call of a stretch of eager code, forward and backward, to a listener.

    def listener(call: AtenCall) -> Any:
        print(call.func, call.source)
        return call.run()

    with recording(listener):
        model(x).sum().backward()

A listener sees what the dispatcher sees below autograd and autocast, views and in-place ops as
they are. What it returns is the call's result, and its own torch calls are not recorded.

`cond`, `while_loop` and `scan` run as the plain `if` and loops that they stand for, so the listener
sees the read of each predicate and the ops of each body, and autograd differentiates those. Any
other higher-order op, such as `flex_attention`, arrives as one call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from dtfuzz.capture.copies import tensors_in
from dtfuzz.capture.loading import current_line
from dtfuzz.targets.private import dispatch

# `item()` and `bool()` reach the dispatcher, as `_local_scalar_dense`. These read memory directly.
_UNDISPATCHED_READS = {torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__}
STATISTICS = ("running_mean", "running_var")  # batch norm writes them, whatever its schema says
# What an op raises for arguments that it has no kernel for.
OP_ERRORS = (RuntimeError, IndexError, TypeError, ValueError, AssertionError)


@dataclass(frozen=True)
class AtenCall:
    func: Any  # an OpOverload, of ATen or a custom op; or a HigherOrderOperator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    source: str | None = None  # the user's file:line; for a backward op, that of its forward op
    backward: bool = False

    @property
    def is_higher_order(self) -> bool:
        return isinstance(self.func, dispatch.HigherOrderOperator)

    @cached_property
    def name(self) -> str:
        return op_name(self.func)

    @cached_property
    def named(self) -> dict[str, Any]:
        """The arguments that were given, by their names in the op's schema."""
        return by_name(self.func, self.args, self.kwargs)

    @cached_property
    def tensors(self) -> list[torch.Tensor]:
        """Those among its arguments, in order."""
        return tensors_in((self.args, self.kwargs))

    @property
    def written(self) -> list[torch.Tensor]:
        """The tensors that its schema says it writes to."""
        names = written_by(self.func)
        return tensors_in([self.named.get(name) for name in names]) if names else []

    @property
    def devices(self) -> set[torch.device]:
        """Those of its tensors, and the one that it is told to make a tensor on."""
        made_on = torch.device(self.kwargs.get("device") or "cpu")
        return {made_on, *(tensor.device for tensor in self.tensors)}

    @property
    def is_view(self) -> bool:
        """Whether it only looks at memory in another way, as `t` and `t_` do."""
        return self.func.is_view or torch.Tag.inplace_view in self.func.tags

    @property
    def is_on_meta(self) -> bool:
        """Ops on autograd's symbolic zeros work out their result's shape on meta tensors."""
        return torch.device("meta") in self.devices

    def run(self) -> Any:
        return self.func(*self.args, **self.kwargs)


def op_name(func: Any) -> str:
    """Without its namespace and overload: "add_" for `aten.add_.Tensor`."""
    return str(getattr(getattr(func, "overloadpacket", func), "__name__", func))


def is_pointwise(func: Any) -> bool:
    return torch.Tag.pointwise in getattr(func, "tags", ())


def by_name(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call, by their names in the op's schema."""
    return dict(zip(defaults_of(func), args, strict=False)) | kwargs


@cache
def defaults_of(func: Any) -> dict[str, Any]:
    """Each parameter of an op, in order, with its default or else None."""
    return {parameter.name: parameter.default_value for parameter in dispatch.parameters_of(func)}


@cache
def written_by(func: Any) -> tuple[str, ...]:
    """The names of the arguments that an op's schema says it writes to."""
    parameters = dispatch.parameters_of(func)
    return tuple(p.name for p in parameters if p.alias_info and p.alias_info.is_write)


def may_draw(func: Any, named: dict[str, Any]) -> bool:
    """torch tags an op as seeded if any call of it can draw, as attention can for its dropout."""
    if torch.Tag.nondeterministic_seeded not in getattr(func, "tags", ()):
        return False
    given = defaults_of(func) | named
    return all(given.get(name) != 0 for name in ("dropout_p", "training", "train"))


@contextmanager
def recording(
    listener: Callable[[AtenCall], Any],
    on_read: Callable[[torch.Tensor], torch.Tensor | None] = lambda tensor: None,
) -> Iterator[None]:
    """`on_read` gets each tensor that Python reads with no ATen call, as `tolist` does.

    If it returns a tensor, Python reads that one instead.
    """
    lines = _UserCalls(on_read)
    # Eager `cond` calls torch.compile, which would mark each frame that it met here as one to skip.
    with torch.compiler.set_stance("force_eager"), lines, _AtenCalls(listener, lines):
        yield


def _cond(predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _while_loop(condition: Any, body: Any, carried: Any, fixed: Any) -> Any:
    while condition(*carried, *fixed):
        carried = body(*carried, *fixed)
    return carried


def _scan(step: Any, carried: Any, sequences: Any, fixed: Any, **_: Any) -> Any:
    count, rows = len(carried), []
    for items in zip(*sequences, strict=True):
        results = step(*carried, *items, *fixed)
        carried = results[:count]
        rows.append(results[count:])
    return [*carried, *map(torch.stack, zip(*rows, strict=True))]


_CONTROL_FLOW: dict[Any, Callable[..., Any]] = {
    torch.ops.higher_order.cond: _cond,
    torch.ops.higher_order.while_loop: _while_loop,
    torch.ops.higher_order.scan: _scan,
}


class _UserCalls(TorchFunctionMode):
    """Sits above autograd, where the user's own torch calls are still whole."""

    def __init__(self, on_read: Callable[[torch.Tensor], torch.Tensor | None]) -> None:
        super().__init__()
        self.line: str | None = None
        self.line_of_node: dict[int, str | None] = {}  # by autograd's sequence number
        self._next_node = dispatch.next_node_number()
        self._on_read = on_read

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.line = current_line()
        if func in _CONTROL_FLOW:
            with self:
                return _CONTROL_FLOW[func](*args, **(kwargs or {}))
        if func in _UNDISPATCHED_READS:
            with dispatch.disable_current_modes():
                other = self._on_read(args[0])
            args = args if other is None else (other, *args[1:])
        result = func(*args, **(kwargs or {}))
        made = range(self._next_node, dispatch.next_node_number())
        self.line_of_node.update(dict.fromkeys(made, self.line))
        self._next_node = made.stop
        return result


class _AtenCalls(dispatch.EagerDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, listener: Callable[[AtenCall], Any], lines: _UserCalls) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._listener, self._lines = listener, lines

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if dispatch.has_wrapper(types):
            return NotImplemented  # the subclass goes first, and its plain ops come back here
        if func.namespace == "profiler":  # an optimizer's step is marked with these
            return func(*args, **(kwargs or {}))
        node, lines = dispatch.backward_node_number(), self._lines
        line = lines.line if node is None else lines.line_of_node.get(node)
        call = AtenCall(func, tuple(args), kwargs or {}, line, node is not None)
        result = self._listener(call)
        if func.__name__.startswith("_foreach_"):
            # Autograd leaves it to the kernel to note these writes, which under a mode it cannot.
            torch.autograd.graph.increment_version(call.written)
        return result
