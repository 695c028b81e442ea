"""Check that a program from outside is only data: nothing in it can become code of its own."""

from __future__ import annotations

import math
import re

from dtfuzz.errors import UserError
from dtfuzz.ops import CATALOGUE
from dtfuzz.ops.spec import Choice, Slot
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import Form, Layout, Literal, Node, Program, Role, Shape, Tensor

MAX_NODES = 64  # far above what the generator makes, so that users' cases fit
MAX_INPUTS = 128
MAX_RANK = 6
MAX_ELEMENTS = 2**22  # 64 input sets of such a tensor still fit in a worker's memory
_NAME = re.compile(r"[a-z][0-9]{1,4}")


class InvalidProgram(UserError):
    pass


def validate(program: Program) -> Program:
    _require(0 < len(program.nodes) <= MAX_NODES, f"it must have 1 to {MAX_NODES} ops")
    _require(len(program.inputs) <= MAX_INPUTS, f"it has over {MAX_INPUTS} inputs")
    _require(bool(program.tensors), "it has no tensor input")
    names = [item.name for item in program.inputs] + [node.name for node in program.nodes]
    for name in names:
        _require(bool(_NAME.fullmatch(name)), f"{name!r} is not a letter followed by a number")
    _require(len(set(names)) == len(names), "a name is defined twice")
    aliasable: set[str] = set()
    for tensor in program.tensors:
        _check_tensor(tensor, aliasable)
        if tensor.role is Role.ARGUMENT:
            aliasable.add(tensor.name)
    defined = {item.name for item in program.inputs}
    for node in program.nodes:
        _check_node(node, defined)
        defined.add(node.name)
    _require(bool(program.outputs) and defined >= set(program.outputs), "an output is undefined")
    return program


def _check_tensor(tensor: Tensor, aliasable: set[str]) -> None:
    _check_shape(tensor.shape)
    _check_shape(tensor.earlier_shape or ())
    rank = {Layout.CONTIGUOUS: 0, Layout.TRANSPOSED: 2}.get(tensor.layout, 1)
    _require(len(tensor.shape) >= rank, f"{tensor.name} has too few dimensions for its layout")
    _require(tensor.alias_of in {None, *aliasable}, f"{tensor.name} aliases no earlier argument")


def _check_shape(shape: Shape) -> None:
    _require(len(shape) <= MAX_RANK, f"a tensor has over {MAX_RANK} dimensions")
    _require(all(size >= 0 for size in shape), "a size is negative")
    _require(math.prod(shape) <= MAX_ELEMENTS, f"a tensor has over {MAX_ELEMENTS} elements")


def _check_node(node: Node, defined: set[str]) -> None:
    _require(node.op in CATALOGUE, f"{node.op!r} is not in the catalogue")
    op = CATALOGUE[node.op]
    forms = {Form.PLAIN: op.template, Form.IN_PLACE: op.in_place, Form.OUT: op.out}
    _require(forms[node.form] is not None, f"{node.op} has no {node.form} form")
    arity = len(op.slots) + (node.form is Form.OUT)
    _require(len(node.args) == arity, f"{node.op} takes {arity} arguments")
    _require(defined >= set(node.refs), f"{node.name} uses a value that is not defined before it")
    slots: tuple[Slot | None, ...] = (*op.slots, None)
    for slot, arg in zip(slots, node.args, strict=False):
        if isinstance(arg, Literal) and isinstance(arg.value, str):
            offered = isinstance(slot, Choice) and arg.value in slot.values
            _require(offered or isinstance(arg.value, DType), f"{node.op} takes no {arg.value!r}")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise InvalidProgram(f"invalid program: {problem}")
