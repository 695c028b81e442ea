"""What running a program on the CPU tells the reducer, which cannot import torch itself."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from dtfuzz.capture.files import BadFile
from dtfuzz.capture.observe import observe
from dtfuzz.capture.program import capture
from dtfuzz.generate.parts import parts
from dtfuzz.inputs import runnable
from dtfuzz.ops import op_of
from dtfuzz.oracle.exactness import is_huge
from dtfuzz.oracle.record import record
from dtfuzz.oracle.tape import Untraceable
from dtfuzz.program import edit
from dtfuzz.program.graph import Program
from dtfuzz.reduce.order import is_plain_chain
from dtfuzz.results import triggers
from dtfuzz.sandbox.prepare import on_values
from dtfuzz.targets.decompose import after_dynamo, decomposed_calls

_PLUMBING = {"_to_copy", "copy", "clone", "ones", "zeros", "zeros_like", "empty", "empty_like"}


def tensors(program: Program) -> triggers.Tensors:
    """The inputs and, unless they are huge, what each statement computes."""
    inputs = {tensor.name: tensor for tensor in program.tensors}
    return inputs if is_huge(program) else inputs | runnable.intermediates(program)


def aten_ops(program: Program) -> tuple[str, ...]:
    """The ATen kernels that eager runs, without those that only make or copy tensors."""
    if is_huge(program):
        return ()
    try:
        steps = record(on_values(program, "cpu"), 0).steps
    except (Untraceable, RuntimeError, IndexError, ValueError, TypeError, ArithmeticError):
        return ()
    return tuple(dict.fromkeys(s.kernel_name for s in steps if s.name not in _PLUMBING))


def decomposed(program: Program) -> tuple[Program, ...]:
    """The other ops that the compiler makes of this program's, each with its operands."""
    subject = on_values(program, "cpu")
    fn, args = after_dynamo(subject.fn, subject.arguments(0))

    def observed(*args: Any) -> list[Any]:
        return list(observe(fn, args, False).values())

    own = set(map(triggers.plain_op, program.nodes))
    return tuple(p for p in parts(decomposed_calls(observed, args)) if own.isdisjoint(p.ops))


def respelt(program: Program) -> tuple[Program, ...]:
    """A call of one of torch's functions as the catalogue spells it, if it has that op."""
    if program.captured or program.earlier or op_of(program.ops[0]).is_overload:
        return ()
    try:
        made = edit.tidy(capture(runnable.load(program, "cpu"), runnable.arguments(program, "cpu")))
    except BadFile:
        return ()
    made = replace(program, inputs=made.inputs, nodes=made.nodes, outputs=made.outputs)
    return (made,) if len(made.nodes) == 1 and is_plain_chain(made) else ()
