"""Check that a program from outside is only data: nothing in it can become code of its own."""

from __future__ import annotations

import math
import re

from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.ops import is_known, op_of
from dtfuzz.ops.spec import Choice
from dtfuzz.program.graph import (
    ELLIPSIS,
    TF32,
    Form,
    Group,
    Input,
    Literal,
    Node,
    Operand,
    Program,
    Role,
    Span,
    Symbol,
    Tensor,
    is_argument,
)

MAX_NODES = 100_000  # a training step of a large model has a few thousand
MAX_INPUTS = 10_000
MAX_CALLS = 16
MAX_RANK = 8
MAX_ELEMENTS = 2**33
SETTING_KEY = re.compile(r"[A-Za-z_]\w*(?:\.\w+)*", re.ASCII)
_NAME = re.compile(r"[a-z][0-9]{1,6}")
_WORD = re.compile(r"_?[a-z]\w*", re.ASCII | re.IGNORECASE)
_SYMBOL = re.compile(
    r"device|strided|\w+_format|channels_last(_3d)?|(complex|float|u?int)\d\w*", re.ASCII
)


class InvalidProgram(UserError):
    pass


def validate(program: Program) -> Program:
    _require(0 < len(program.nodes) <= MAX_NODES, f"it must have 1 to {MAX_NODES:,} ops")
    _require(len(program.inputs) <= MAX_INPUTS, f"it has over {MAX_INPUTS:,} inputs")
    _require(len(program.earlier) < MAX_CALLS, f"it has over {MAX_CALLS} calls")
    _require(any(t.role is not Role.STORAGE for t in program.tensors), "it has no tensor input")
    names = [item.name for item in program.inputs]
    names += [name for node in program.nodes for name in (node.name, *(node.parts or ()))]
    for name in names:
        _require(bool(_NAME.fullmatch(name)), f"{name!r} is not a letter followed by a number")
    _require(len(set(names)) == len(names), "a name is defined twice")
    for call in program.calls:
        _check_inputs(call)
    defined = {i.name for i in (*program.arguments, *program.captured)}
    for node in program.nodes:
        _check_node(node)
        _require(defined >= set(node.refs), f"{node.name} uses a value not defined before it")
        defined.update(node.results)
    _require(defined >= set(program.outputs), "an output is undefined")
    for key, value in program.settings:
        is_safe = SETTING_KEY.fullmatch(key) and not isinstance(value, str)
        _require(bool(is_safe), f"{key!r:.60} is not a setting with a number or a flag")
    for board, name, _ in program.switches:
        is_plain = _WORD.fullmatch(name) or f"{board}.{name}" == f"torch.{TF32}"
        _require(bool(is_plain), f"{name!r:.60} is not the name of a setting")
    return program


def is_valid(program: Program) -> bool:
    try:
        validate(program)
    except InvalidProgram:
        return False
    return True


def _check_inputs(inputs: tuple[Input, ...]) -> None:
    viewable: set[str] = set()
    for tensor in (item for item in inputs if isinstance(item, Tensor)):
        name, shape = tensor.name, tensor.shape
        _require(len(shape) <= MAX_RANK, f"{name} has over {MAX_RANK} dimensions")
        _require(all(size >= 0 for size in shape), f"a size of {name} is negative")
        _require(math.prod(shape) <= MAX_ELEMENTS, f"{name} has over {MAX_ELEMENTS:,} elements")
        _require(len(shape) >= tensor.layout.min_rank, f"{name}'s layout needs more dimensions")
        _require(tensor.alias_of in {None, *viewable}, f"{name} aliases no earlier argument")
        if is_argument(tensor) or tensor.role is Role.STORAGE:
            viewable.add(name)


def _check_node(node: Node) -> None:
    _require(is_known(node.op), f"{node.op!r} is not in the catalogue")
    op = op_of(node.op)
    for key, operand in node.keywords:
        _require(op.is_variadic and bool(_WORD.fullmatch(key)), f"{node.op} takes no {key!r}")
        _check_operand(operand)
    for operand in node.args:
        _check_operand(operand)
    if op.is_variadic:
        is_method = op.template.startswith("{0}")
        _require(bool(node.args) or not is_method, f"{node.op} is a method of nothing")
        return
    forms = {Form.PLAIN: op.template, Form.IN_PLACE: op.in_place, Form.OUT: op.out}
    _require(forms[node.form] is not None, f"{node.op} has no {node.form} form")
    arity = len(op.slots) + (node.form is Form.OUT)
    _require(len(node.args) == arity, f"{node.op} takes {arity} arguments")
    for slot, arg in zip((*op.slots, None), node.args, strict=False):
        if isinstance(arg, Literal) and isinstance(arg.value, str):
            offered = isinstance(slot, Choice) and arg.value in slot.values
            _require(offered or isinstance(arg.value, DType), f"{node.op} takes no {arg.value!r}")


def _check_operand(operand: Operand) -> None:
    if isinstance(operand, Symbol):
        is_constant = operand == ELLIPSIS or _SYMBOL.fullmatch(operand.name)
        _require(bool(is_constant), f"{operand.name!r:.60} is not one of torch's constants")
    for item in operand.items if isinstance(operand, Group | Span) else ():
        _check_operand(item)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise InvalidProgram(f"invalid program: {problem}")
