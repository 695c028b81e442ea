"""What "simpler" means: one sort key, whose minimum is the canonical form."""

from __future__ import annotations

import math

from dtfuzz.dtypes import DType, Number
from dtfuzz.ops import op_of, spec
from dtfuzz.program.graph import (
    Form,
    GradMode,
    Layout,
    Literal,
    Mode,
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
_DTYPE_ORDER = (
    *(DType.FP32, DType.INT64, DType.BF16, DType.FP16, DType.FP64),
    *(DType.INT32, DType.INT8, DType.UINT8, DType.INT16, DType.BOOL),
)


def complexity(program: Program) -> tuple[float, ...]:
    tensors = program.tensors
    args = [
        (slot, arg.value)
        for node in program.nodes
        for slot, arg in zip(op_of(node.op).slots, node.args, strict=False)
        if isinstance(arg, Literal)
    ]
    numbers = [v for slot, v in args if isinstance(slot, spec.Lead | spec.Other | spec.Num)]
    dtypes = [t.dtype for t in tensors] + [v for _, v in args if isinstance(v, DType)]
    return (
        len(program.nodes),
        len(program.outputs),
        sum(mode is not Mode.FORWARD for mode in program.modes) + len(program.earlier),
        len(program.settings) + program.fullgraph + (program.grad_mode is not GradMode.ENABLED),
        sum(node.op not in (OBSERVER, CONSTANT, PRODUCER) for node in program.nodes),
        sum(bool(op_of(n.op).same_as) + (n.form is not Form.PLAIN) for n in program.nodes),
        sum(map(_oddities, tensors)) + program.random_incoming_grad,
        sum(isinstance(item, Scalar) for item in program.inputs),
        len(numbers),
        sum(isinstance(slot, spec.Choice) and v != slot.values[0] for slot, v in args),
        sum(_DTYPE_ORDER.index(dtype) for dtype in dtypes),
        sum(map(_size, tensors)),
        sum(_strangeness(v, DType.FP64) for v in numbers if isinstance(v, int | float)),
        sum(_strangeness(v, t.dtype) for t in tensors for v in t.values[:_VALUES_READ]),
    )


def _oddities(tensor: Tensor) -> int:
    flags = (tensor.on_cpu, tensor.requires_grad, tensor.alias_of is not None)
    return sum((*flags, tensor.layout is not Layout.CONTIGUOUS, tensor.role is not Role.ARGUMENT))


def _size(tensor: Tensor) -> int:
    if len(tensor.values) == 1 and tensor.shape in (VECTOR, TAIL):
        return int(tensor.shape == TAIL)
    return 2 + tensor.numel + len(tensor.shape)


def _strangeness(value: Number, dtype: DType) -> float:
    """A value outside the ordinary outweighs any number of digits."""
    digits = len(f"{value:.9g}") if math.isfinite(value) else 0
    return 100 * (class_of(value, dtype) is not None) + digits + isinstance(value, bool)
