"""Build a program by running ordinary PyTorch code: each public call becomes a statement.

The code runs once, on stand-ins that have the last call's shapes, while the builder runs each
statement for every call. A size that differs between calls reaches the code as a `Size`, which is
an `int` that knows its name in the program, so `x.view(x.size(0), -1)` fits every call.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partialmethod
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from dtfuzz.generate.builder import Builder, Refused, Value
from dtfuzz.generate.choices import Choices
from dtfuzz.inputs.dtypes import DTYPES
from dtfuzz.ops import functions, is_known
from dtfuzz.program.graph import DEVICE, Node, Program, Symbol
from dtfuzz.program.scope import Scope
from dtfuzz.targets.private.dispatch import OpOverload, OpOverloadPacket
from dtfuzz.targets.private.pytree import tree_leaves

_OWNERS = {"torch": torch, "Tensor": torch.Tensor, "F": F} | {
    name: getattr(torch, name) for name in ("special", "linalg", "fft", "masked")
}
_INFIX = {"Tensor.pow": "pow_operator", "Tensor.remainder": "remainder_operator"} | {
    f"Tensor.{name}": f"{name}_operator"
    for name in ("add", "sub", "mul", "div", "matmul", "eq", "ne", "lt", "le", "gt", "ge")
}
_SPECIAL = {
    "__getitem__": "subscript",
    "__setitem__": "assign",
    "__invert__": "bitwise_not",
    "__and__": "bitwise_and",
    "__or__": "bitwise_or",
    "__rshift__": "bitwise_right_shift",
    "__eq__": "eq_operator",
    "__floordiv__": "floor_divide_operator",
    "__rmatmul__": "matmul_operator",
    "__rmod__": "remainder_operator",
    **{f"__r{name}__": f"{name}_operator" for name in ("add", "sub", "mul", "div", "pow")},
}


class Size(int):
    """A whole number that the program computes, or takes as an argument."""

    tracer: Tracer
    value: Value

    def _combined(self, op: str, swapped: bool, other: object) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented
        return self.tracer.record(op, *((other, self) if swapped else (self, other)))

    __add__ = __radd__ = partialmethod(_combined, "add_operator", False)
    __mul__ = __rmul__ = partialmethod(_combined, "mul_operator", False)
    __sub__ = partialmethod(_combined, "sub_operator", False)
    __rsub__ = partialmethod(_combined, "sub_operator", True)
    __truediv__ = partialmethod(_combined, "div_operator", False)
    __floordiv__ = partialmethod(_combined, "floor_divide_operator", False)


class Real(float):
    """A float that the program computes or takes. Arithmetic on it gives a plain number."""

    tracer: Tracer
    value: Value


class Tracer(Builder):
    """A builder whose statements can also come from PyTorch code, run under `trace`."""

    def __init__(
        self, choices: Choices, scope: Scope, header: Program, calls: int, room: int
    ) -> None:
        super().__init__(choices, scope, header, calls, room, max_rank=6)
        self._stand_ins: dict[int, tuple[torch.Tensor, Value]] = {}
        self._region: dict[str, Any] = {}
        self._is_tracing = False

    def trace(self, code: Callable[[], object]) -> bool:
        """Add a statement for each torch call of the code, or none if any is refused."""

        def move() -> None:
            with _Tracing(self), self._tracing(True):
                code()

        return self.attempt(move)

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """Inside this context, torch calls run as usual and are no part of the program."""
        return self._tracing(False)

    @contextlib.contextmanager
    def region(self, **fields: Any) -> Iterator[None]:
        """Statements made in here get these fields of `Node`, such as `no_grad=True`."""
        outer, self._region = self._region, self._region | fields
        try:
            yield
        finally:
            self._region = outer

    def stand_in(self, value: Value) -> Any:
        """The tensor or number that traced code is handed for a value of the program."""
        held = self.held(value)[-1]
        if isinstance(held, torch.Tensor):
            with self.paused():
                made = held.detach()
            self._stand_ins[id(made)] = made, value
            return made
        if held is None or isinstance(held, bool):
            return held
        number = Size(held) if isinstance(held, int) else Real(held)
        number.tracer, number.value = self, value
        return number

    def value_of(self, tensor: torch.Tensor) -> Value:
        if id(tensor) not in self._stand_ins:
            raise Refused
        return self._stand_ins[id(tensor)][1]

    def in_each_call(self, size: int) -> list[int]:
        return self.held(size.value) if isinstance(size, Size) else [size] * self.calls

    def record(self, op: str, /, *args: Any, **keywords: Any) -> Any:
        """Add a call of the op with this name, and return stand-ins for its results."""
        with self.paused():
            named = {key: self._plain(value) for key, value in keywords.items()}
            made = self.apply(op, *map(self._plain, args), **named)
        return tuple(map(self.stand_in, made)) if isinstance(made, list) else self.stand_in(made)

    def answer(self, func: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Handle one torch call of the traced code: record it, or answer it if it only asks."""
        if not self._is_tracing:
            return func(*args, **keywords)
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in ("shape", "size"):
            dim = next(iter((*args[1:], *keywords.values())), None)
            sizes = tuple(self._size(args[0], d) for d in range(args[0].dim()))
            return sizes if dim is None else sizes[dim]
        if name in _SPECIAL:
            if name.endswith("item__"):
                args = (args[0], _Subscript(args[1]), *args[2:])
            swapped = name.startswith("__r") and name != "__rshift__"
            return self.record(_SPECIAL[name], *(args[::-1] if swapped else args))
        op = f"Tensor.{name}" if name in functions.PROPERTIES else _name_of(func)
        if op is None:
            try:
                result = func(*args, **keywords)
            except (RuntimeError, TypeError) as error:
                raise Refused from error
            if any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result)):
                raise Refused
            return result  # a question, such as `x.dtype`
        keywords = {k: v for k, v in keywords.items() if repr(v) != _defaults(func).get(k)}
        is_infix = op in _INFIX and len(args) == 2 and not keywords
        return self.record(_INFIX[op] if is_infix else op, *args, **keywords)

    def _add(self, node: Node) -> None:
        writes = node.written or (node.op == "F.batch_norm" and node.keywords)
        if self._region.get("context") and (writes or node.op == "graph_break"):
            raise Refused  # it would happen again in the backward pass
        super()._add(replace(node, **self._region))

    def _size(self, tensor: torch.Tensor, dim: int) -> int:
        varies = len(set(self.value_of(tensor).sizes(dim))) > 1
        return self.record("size", tensor, dim) if varies else tensor.size(dim)

    def _plain(self, arg: Any) -> object:
        """An argument of a traced call, in the form in which the builder takes operands."""
        match arg:
            case torch.Tensor():
                return self.value_of(arg)
            case Size() | Real():
                return arg.value
            case _Subscript(index=tuple() as parts):
                return [self._plain(part) for part in parts]
            case _Subscript():
                return [self._plain(arg.index)]
            case tuple() | list() if all(type(item) is int for item in arg):
                return tuple(arg)
            case tuple() | list():
                return [self._plain(item) for item in arg]
            case slice():
                return slice(*map(self._plain, (arg.start, arg.stop, arg.step)))
            case torch.dtype() if arg in DTYPES:
                return DTYPES[arg]
            case torch.dtype() | torch.memory_format() | torch.layout():
                return Symbol(str(arg).removeprefix("torch."))
            case torch.device():
                return DEVICE
        if arg is None or arg is ... or isinstance(arg, int | float | str):
            return arg
        raise Refused

    @contextlib.contextmanager
    def _tracing(self, on: bool) -> Iterator[None]:
        before, self._is_tracing = self._is_tracing, on
        try:
            yield
        finally:
            self._is_tracing = before


class _Subscript:
    def __init__(self, index: object) -> None:
        self.index = index


class _Tracing(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._tracer.answer(func, args, kwargs or {})


@cache
def _name_of(func: Any) -> str | None:
    if isinstance(func, OpOverload):
        return str(func) if is_known(str(func)) else None
    if isinstance(func, OpOverloadPacket):
        only = [f"{func}.default"] if "default" in func.overloads() else []
        return next(filter(is_known, (f"torch.{func.__name__}", *only)), None)
    # `special.i0e` is called "special_i0e", and `F.logsigmoid` "log_sigmoid".
    words = (func.__name__, func.__name__.partition("_")[2], func.__name__.replace("_", ""))
    names = (
        f"{namespace}.{word}"
        for word in words
        for namespace, owner in reversed(_OWNERS.items())
        if getattr(owner, word, None) is func
    )
    operator = {torch.Tensor.__pow__: "Tensor.pow"}.get(func)
    return next(filter(is_known, names), operator)


@cache
def _defaults(func: Any) -> dict[str, str]:
    """The default of each keyword. A Python function passes them all on, given or not."""
    parameters = inspect.signature(func).parameters if inspect.isfunction(func) else {}
    return {key: repr(parameter.default) for key, parameter in parameters.items()}
