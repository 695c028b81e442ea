"""What "simpler" means: one sort key, whose minimum is a bug's canonical form.

Two hits of one bug should reduce to the same program, so that they get the same signature. So the
key goes on beyond size: it also ranks ops, spellings, dtypes, shapes and values.
"""

from __future__ import annotations

import math

from dtfuzz.dtypes import DType, Number
from dtfuzz.ops import op_of, spec
from dtfuzz.program.graph import (
    Draw,
    Form,
    GradMode,
    Layout,
    Literal,
    Program,
    Role,
    Scalar,
    Tensor,
)
from dtfuzz.program.value_classes import class_of

VECTOR = (32,)  # a whole number of vectors on every CPU, so the vector loop runs without a tail
TAIL = (35,)
_VALUES_READ = 256  # of a tensor that could not be made smaller
# The plainest ways to read a value, to make a constant, and to compute a value.
OBSERVER, CONSTANT, PRODUCER = "to", "full", "neg"
COPY, SUM = "clone", "add_operator"  # what stands for any op where memory is the point
_OP_RANKS = {COPY: 0, OBSERVER: 1, CONSTANT: 1, PRODUCER: 1, SUM: 2, "add": 2}
_OTHER_OPS = 3
FEW_VALUES = 7  # a prime, so that the values repeat out of step with the rows
_DTYPE_ORDER = (
    *(DType.FP32, DType.INT64, DType.BF16, DType.FP16, DType.FP64),
    *(DType.INT32, DType.INT8, DType.UINT8, DType.INT16, DType.BOOL),
    *(DType.FP8_E4M3, DType.FP8_E5M2),
)


def is_plain_chain(program: Program) -> bool:
    """Whether it is a chain with no bare write, region or window on a storage.

    Its ops pass nothing but values to each other, so each can be tried alone on what it was given,
    and a wrong element can be traced to one element of each input.
    """
    return (
        program.is_chain
        and not any(n.parts is not None or n.autocast for n in program.nodes)
        and not any(t.stride is not None or t.dynamic_dims for t in program.tensors)
    )


def sort_key(program: Program) -> tuple[float, ...]:
    """Of two programs, the one with the lower key is simpler. Earlier entries matter more."""
    nodes, is_chain = program.nodes, is_plain_chain(program)
    tensors = [t for call in program.calls for t in call if isinstance(t, Tensor)]
    args = [
        (slot, arg.value)
        for node in nodes
        for slot, arg in zip(op_of(node.op).slots, node.args, strict=False)
        if isinstance(arg, Literal)
    ]
    numbers = [v for slot, v in args if isinstance(slot, spec.Lead | spec.Other | spec.Num)]
    dtypes = [t.dtype for t in tensors] + [v for _, v in args if isinstance(v, DType)]
    return (
        len(nodes),
        len(program.outputs),
        len(program.earlier),
        len(program.settings) + _modes(program) + sum(map(len, program.earlier)),
        sum(bool(node.autocast) + bool(node.context) + len(node.keywords) for node in nodes),
        sum(_OP_RANKS.get(node.op, _OTHER_OPS) for node in nodes),
        sum(map(_oddities, tensors)) + program.random_incoming_grad,
        sum(bool(op_of(n.op).same_as) + (n.form is not Form.PLAIN) for n in nodes),
        sum(isinstance(item, Scalar) for item in program.inputs),
        not is_chain,
        # A number in a chain gets a kernel of its own, and so a signature: a tensor is plainer.
        len(numbers) if is_chain else sum(len(node.refs) for node in nodes) + len(program.inputs),
        sum(isinstance(slot, spec.Choice) and v != slot.values[0] for slot, v in args),
        sum(_DTYPE_ORDER.index(dtype) for dtype in dtypes),
        sum(map(_size, tensors)),
        sum(t.recipe is not None and t.recipe.draw is Draw.NORMAL for t in tensors),
        sum(t.recipe is not None or len(t.values) > FEW_VALUES for t in tensors),
        sum(_strangeness(v, DType.FP64) for v in numbers if isinstance(v, int | float)),
        sum(_strangeness(v, t.dtype) for t in tensors for v in t.values[:_VALUES_READ]),
    )


def _modes(program: Program) -> int:
    modes = (program.dynamic is not False, bool(program.autocast), program.emulate_casts)
    return sum((*modes, program.fullgraph, program.grad_mode is not GradMode.ENABLED))


def _oddities(tensor: Tensor) -> int:
    flags = (tensor.on_cpu, tensor.requires_grad, bool(tensor.alias_of), bool(tensor.dynamic_dims))
    return sum((*flags, tensor.layout is not Layout.CONTIGUOUS, tensor.role is not Role.ARGUMENT))


def _size(tensor: Tensor) -> int:
    if len(tensor.values) == 1 and tensor.shape in (VECTOR, TAIL):
        return int(tensor.shape == TAIL)
    return 2 + tensor.numel + len(tensor.shape)


def _strangeness(value: Number, dtype: DType) -> float:
    """A value outside the ordinary outweighs any number of digits."""
    digits = len(f"{value:.9g}") if math.isfinite(value) else 0
    return 100 * (class_of(value, dtype) is not None) + digits + isinstance(value, bool)
