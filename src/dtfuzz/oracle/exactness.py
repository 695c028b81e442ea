"""Certify that a program has one right answer, so that equality can judge it.

Every ATen call of an eager run must be one whose result cannot depend on how it is computed: it
gives what it gives in fp64, no order of accumulation could round, and torch leaves nothing about it
undefined. The generator of views and writes keeps a statement only if it passes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from dtfuzz.capture.copies import tensors_in
from dtfuzz.capture.observe import Subject, observe
from dtfuzz.capture.recorder import AtenCall, recording
from dtfuzz.dtypes import DType
from dtfuzz.errors import first_line
from dtfuzz.inputs import runnable
from dtfuzz.inputs.dtypes import DTYPES
from dtfuzz.inputs.overlap import overlap, overlaps_itself, same_window
from dtfuzz.program import edit
from dtfuzz.program.graph import Draw, Program, Scalar
from dtfuzz.targets.private.pytree import tree_map_only

# They only move values, or pick among them.
_MOVES = frozenset(
    """clone copy _to_copy cat stack flip roll rot90 repeat tril triu diag_embed constant_pad_nd
    reflection_pad1d replication_pad1d index index_select gather take embedding index_put
    _index_put_impl index_copy index_fill scatter masked_fill masked_scatter masked_select where
    select_scatter slice_scatter diagonal_scatter as_strided_scatter _unsafe_view fill zero zeros
    ones full arange scalar_tensor zeros_like ones_like full_like new_zeros new_ones new_full empty
    empty_like new_empty new_empty_strided nonzero _local_scalar_dense amax amin max min any all
    select_backward slice_backward diagonal_backward masked_scatter_backward""".split()  # noqa: SIM905
)
_ARITHMETIC = frozenset(
    """add sub rsub mul neg abs sgn sign relu threshold_backward pow clamp clamp_min clamp_max
    maximum minimum addcmul eq ne lt le gt ge isnan logical_and logical_or logical_not bitwise_and
    bitwise_or bitwise_xor bitwise_not div floor_divide remainder""".split()  # noqa: SIM905
)
# They add up in an order of their own choosing, in the result's dtype unless named as wider.
_SUMS = frozenset(
    """sum cumsum trace mm bmm mv dot addmm index_add scatter_add scatter_reduce put unfold_backward
    embedding_dense_backward reflection_pad1d_backward replication_pad1d_backward""".split()  # noqa: SIM905
)
_SUMMED_IN_FP32 = frozenset({"sum"})
_POSITIONS = frozenset({"index", "indices"})  # arguments that are not values
_FINEST = 16  # every value is a whole number of sixteenths
_LARGEST = 2**22
HUGE = 2**24  # elements along one dimension
_PERIOD = 60  # a multiple of every step that slices take
_MOST_MADE = 2**26  # elements in one result: half a gigabyte, when it is checked in fp64


class Inexact(Exception):
    """Two correct compilers could disagree about this call."""


class Unjudgeable(Inexact):
    """No method can judge this call: torch leaves it undefined, or it would not fit in memory."""


@contextlib.contextmanager
def watching(may_round: bool = False) -> Iterator[None]:
    """Raises Inexact at the first call with no single right answer, beyond what it `may_round`."""
    with recording(_defined if may_round else _Watch()):
        yield


def objection(program: Program, may_round: bool = False) -> str | None:
    """Why the program is not exact, in any of its calls, forward or backward; None if it is."""
    try:
        _certify(program, _defined if may_round else None)
    except Inexact as error:
        return str(error)
    return None


def is_exact(program: Program) -> bool:
    """Whether equality can judge the program. Raises Unjudgeable if nothing can.

    It is run only if its inputs are exact, which rules out most other programs at no cost.
    """
    if not _has_exact_inputs(program) or any("empty" in op for op in program.ops):
        return False
    try:
        _certify(program)
    except Unjudgeable:
        raise
    except Inexact as error:
        if is_huge(program):
            raise Unjudgeable(f"{error}, and only equality can judge so large a program") from error
        return False
    return True


def require_defined_writes(program: Program) -> None:
    """Raises Unjudgeable if a write overlaps itself or what it reads, as a reduced one may."""

    def listener(call: AtenCall) -> Any:
        if not (call.is_higher_order or call.is_view):
            _check_writes(call, _name_of(call), call.written)
        return call.run()

    try:
        _certify(program, listener)
    except Unjudgeable:
        raise
    except Inexact:
        return  # eager refuses it, which its run will say


def is_exact_call(subject: Subject) -> bool:
    """Whether equality can judge a function on its first input set."""
    arguments = subject.arguments(0)
    try:
        for tensor in tensors_in(arguments):
            _check_values("an input", tensor.detach())
        with watching():
            observe(subject.fn, arguments, subject.random_incoming_grad)
    except Exception:  # Inexact, or a kind of tensor that cannot be checked
        return False
    return True


def _has_exact_inputs(program: Program) -> bool:
    for tensor in (item for call in program.calls for item in call if not isinstance(item, Scalar)):
        recipe = tensor.recipe
        if recipe and recipe.draw is not Draw.WHOLE:
            return False
        values = (recipe.a, recipe.b, *(v for _, v in recipe.pins)) if recipe else tensor.values
        if tensor.dtype.is_float and not all(float(v * _FINEST).is_integer() for v in values):
            return False
    return True


def _certify(program: Program, listener: Callable[[AtenCall], Any] | None = None) -> None:
    """Run each call of the program in eager, under this check or the whole one. Raises Inexact."""
    try:
        for call in scaled_down(program).calls:
            if program.contexts:  # its statements alone compute something else
                whole = replace(program, inputs=call, earlier=())
                fn = runnable.caller(whole, runnable.load(whole, "cpu"))
                arguments = runnable.arguments(whole, "cpu")
                with recording(listener or _Watch()):
                    observe(fn, arguments, False)
                continue
            live = runnable.make(call, "cpu")
            learning = [v for v in live.values() if isinstance(v, Tensor) and v.requires_grad]
            with recording(listener or _Watch()):
                for node in program.nodes:
                    runnable.step(program, node, live)
                roots = [live[name] for name in program.outputs if live[name].requires_grad]
                if roots and program.backward:
                    ones = [root.new_ones(()).expand_as(root) for root in roots]
                    torch.autograd.grad(roots, learning, ones, allow_unused=True)
    except Inexact:
        raise
    except Exception as error:
        raise Inexact(f"eager refuses it: {first_line(error)}") from error


def is_huge(program: Program) -> bool:
    """Whether it has a size that only a GPU has room for."""
    return any(size > HUGE for tensor in program.tensors for size in tensor.shape)


def scaled_down(program: Program) -> Program:
    """With each size that only a GPU has room for made a small one that slices in the same way.

    Such a program adds nothing up, so its length does not change what it computes.
    """

    def small(size: int) -> int:
        return _PERIOD + size % _PERIOD if size > HUGE else size

    return edit.map_tensors(program, lambda t: replace(t, shape=tuple(map(small, t.shape))))


class _Watch:
    def __init__(self) -> None:
        # The sign of a computed zero is not fixed, so its bits must not be read as another dtype.
        self._hold_zeros: dict[int, Tensor] = {}
        self._bit_cast: dict[int, Tensor] = {}

    def __call__(self, call: AtenCall) -> Any:
        _require(not call.is_higher_order, f"{call.func} may round")
        name, named = _name_of(call), call.named
        if call.is_view:
            result = _run_if_defined(call)
            if call.func is torch.ops.aten.view.dtype:
                self._note_bit_cast(named["self"], result)
            return result
        is_custom = call.func.namespace != "aten"  # both sides run the same code for it
        _require(is_custom or name in _MOVES | _ARITHMETIC | _SUMS, f"{name} may round")
        written = call.written
        _check_operands(name, named)
        _check_room(call, name)
        is_sum = name in _SUMS or bool(named.get("accumulate"))
        is_plain_move = name in _MOVES and not is_sum and not _converts(named)
        wide = None if is_custom or is_plain_move else _in_fp64(call, written, lambda t: t)
        most = _in_fp64(call, written, torch.abs) if is_sum else None
        result = _run_if_defined(call)
        for n, made in enumerate(written or tensors_in(result)):
            if wide is not None:
                _require(bool((made == wide[n]).all()), f"{name} rounds or overflows")
            if wide is not None or is_custom:
                _check_values(name, made)
            if most is not None:
                _check_sum(name, made, most[n], named)
            if made.is_floating_point() and "empty" not in name and not made.all():
                self._hold_zeros[made.untyped_storage().data_ptr()] = made
        _require_defined(
            self._hold_zeros.keys().isdisjoint(self._bit_cast), "it reads the bits of a zero"
        )
        return result

    def _note_bit_cast(self, base: Tensor, view: Tensor) -> None:
        if base.dtype != view.dtype and (base.is_floating_point() or view.is_floating_point()):
            self._bit_cast[base.untyped_storage().data_ptr()] = base
            is_signed = base.untyped_storage().data_ptr() in self._hold_zeros
            _require_defined(not is_signed, "it reads the bits of a zero")
            _check_values("view", view)


def _defined(call: AtenCall) -> Any:
    if call.is_higher_order:
        return call.run()
    _check_room(call, _name_of(call))
    result = _run_if_defined(call)
    if call.func is torch.ops.aten.view.dtype:
        is_float = result.is_floating_point() or call.tensors[0].is_floating_point()
        _require_defined(not is_float, "it reads the bits of a value that may be rounded")
    return result


def _run_if_defined(call: AtenCall) -> Any:
    name = _name_of(call)
    if name.startswith("as_strided") and not call.backward:
        _check_window(name, call.named)
    written = [] if call.is_view else call.written
    _check_writes(call, name, written)
    if (counts := _stores_per_element(name, call.named)) is not None and counts.numel():
        _require_defined(bool(counts.max() <= 1), "it stores to one place twice")
    shapes = [tensor.shape for tensor in written]
    result = call.run()
    _require_defined(shapes == [tensor.shape for tensor in written], f"{name} resizes its `out`")
    return result


def _name_of(call: AtenCall) -> str:
    return call.name.removeprefix("_foreach_").removesuffix("_")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise Inexact(problem)


def _require_defined(condition: bool, problem: str) -> None:
    if not condition:
        raise Unjudgeable(problem)


def _converts(named: dict[str, Any]) -> bool:
    """Whether a value may meet another dtype than its own on the way."""
    values = [v for key, v in named.items() if key not in _POSITIONS and key != "condition"]
    dtypes = {tensor.dtype for tensor in tensors_in(values)} | {named.get("dtype")}
    has_number = any(key in named for key in ("value", "fill_value", "s", "end"))
    return has_number or len(dtypes - {None}) > 1


def _in_fp64(call: AtenCall, written: list[Tensor], change: Any) -> list[Tensor]:
    """What the call gives, or writes, when it runs on fp64 copies of its operands."""
    copies: dict[int, Tensor] = {}

    def widened(tensor: Tensor) -> Tensor:
        wide = tensor.to(torch.bool if tensor.dtype is torch.bool else torch.float64, copy=True)
        return copies.setdefault(id(tensor), wide if wide.dtype is torch.bool else change(wide))

    named = {
        key: value if key in _POSITIONS else tree_map_only(Tensor, widened, value)
        for key, value in call.named.items()
    }
    if named.get("dtype") not in (None, torch.bool):
        named["dtype"] = torch.float64
    try:
        result = call.func(**named)
    except NotImplementedError as error:
        raise Inexact(f"{call.func} has no fp64 form") from error
    return [copies[id(tensor)] for tensor in written] or tensors_in(result)


def _check_values(name: str, made: Tensor) -> None:
    if made.dtype is not torch.bool and made.numel():
        wide = made.double()
        _require(bool(wide.abs().max() <= _LARGEST), f"{name} gives too large a value")
        _require(not (wide * _FINEST).frac().any(), f"{name} gives too fine a fraction")


def _check_sum(name: str, made: Tensor, most: Tensor, named: dict[str, Any]) -> None:
    """`most` is the sum of the terms' sizes, which no partial sum exceeds."""
    dtype = DTYPES[made.dtype]
    if dtype is DType.BOOL or not made.numel():
        return
    room = dtype.highest
    if dtype.is_float:
        fractions = sum(bool(t.frac().any()) for t in tensors_in(named) if t.is_floating_point())
        bits = DType.FP32.precision if name in _SUMMED_IN_FP32 else dtype.precision
        room = 2**bits / _FINEST**fractions
    _require(bool(most.max() <= room), f"{name} may round or overflow on the way")


def _check_writes(call: AtenCall, name: str, written: list[Tensor]) -> None:
    """An operand may share memory with the target only by being it, element for element."""
    _require_defined(not any(map(overlaps_itself, written)), "it writes to one place twice")
    is_pointwise = name in _ARITHMETIC or name in ("copy", "where", "masked_fill")
    is_foreach = len(written) > 1 and call.func.namespace == "aten"
    for n, target in enumerate(written):
        others = [(at, t) for at, t in enumerate(call.tensors) if overlap(t, target)]
        if call.func.namespace != "aten":  # a custom op's own writes happen in its own order
            _require_defined(
                len(others) == sum(overlap(t, target) for t in written), "it reads its target"
            )
        elif len(others) > 1:
            in_step = not is_foreach or all(at % len(written) == n for at, _ in others)
            is_itself = all(same_window(t, target) for _, t in others)
            _require_defined(is_pointwise and in_step and is_itself, "it reads what it is writing")


def _check_room(call: AtenCall, name: str) -> None:
    """A broadcast or an outer product squares a size, so a result is measured first."""
    if all(tensor.numel() ** 2 <= _MOST_MADE for tensor in call.tensors):
        return
    args, kwargs = tree_map_only(Tensor, lambda t: t.detach().to("meta"), (call.args, call.kwargs))
    with contextlib.suppress(RuntimeError):  # its shape may depend on values, as of a mask
        made = tensors_in(call.func(*args, **{k: v for k, v in kwargs.items() if k != "device"}))
        _require_defined(
            all(t.numel() <= _MOST_MADE for t in made), f"{name} would not fit in memory"
        )


def _check_operands(name: str, named: dict[str, Any]) -> None:
    if name in ("floor_divide", "remainder"):
        _require(not any(t.is_floating_point() for t in tensors_in(named)), f"{name} may round")
    elif name == "div":  # a compiler may multiply by the reciprocal
        fraction = torch.as_tensor(named["other"]).double().frexp()[0]
        _require(bool((fraction.abs() == 0.5).all()), "div may round")
    elif name == "pow":
        _require(
            isinstance(named["exponent"], int | float) and named["exponent"] in (1, 2),
            "pow may round",
        )
    elif name == "scatter_reduce":
        _require(named["reduce"] in ("sum", "amax", "amin"), "scatter_reduce may round")


def _stores_per_element(name: str, named: dict[str, Any]) -> Tensor | None:
    if name == "index_copy":
        return torch.bincount(named["index"].flatten())
    is_put = name.strip("_").startswith("index_put") and not named.get("accumulate")
    if not (is_put and named["values"].numel() > 1) and not (name == "scatter" and "src" in named):
        return None
    counts = torch.zeros(named["self"].shape, dtype=torch.int32, device=named["self"].device)
    if is_put:
        return torch.ops.aten.index_put(counts, named["indices"], counts.new_ones(()), True)  # type: ignore[no-any-return]
    return counts.scatter_add(named["dim"], named["index"], counts.new_ones(named["index"].shape))


def _check_window(name: str, named: dict[str, Any]) -> None:
    """torch promises nothing of the memory around a tensor, nor of where in it the tensor lies."""
    base, offset = named["self"], named.get("storage_offset")
    pairs = zip(named["size"], named["stride"], strict=True)
    reach = (offset or 0) + sum((size - 1) * stride for size, stride in pairs)
    is_placed = base.is_contiguous() and (
        base.storage_offset() == 0 or (offset is None and name == "as_strided")
    )
    _require_defined(is_placed and reach < base.numel(), f"{name} depends on the layout of memory")
    if name == "as_strided_scatter":
        window = base.as_strided(named["size"], named["stride"], offset)
        _require_defined(not overlaps_itself(window), "it stores to one place twice")
