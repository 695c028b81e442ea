"""Turn a program into what a target compiles, and into the eager function that it is held to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from dtfuzz.capture.observe import Subject
from dtfuzz.capture.repeatable import free_memory
from dtfuzz.generate import graphs
from dtfuzz.inputs import runnable, values
from dtfuzz.inputs.runnable import Values
from dtfuzz.oracle.exactness import Unjudgeable
from dtfuzz.oracle.method import choose_method
from dtfuzz.program.graph import Program
from dtfuzz.results.verdict import Method
from dtfuzz.sandbox import screening
from dtfuzz.targets import registry
from dtfuzz.targets.base import Unit, Unsupported
from dtfuzz.targets.taps import TappedUnit

NOT_ON_DEVICE = "eager cannot run it on this device"
_ALWAYS_FITS = 2**30  # bytes


@dataclass(frozen=True)
class Prepared:
    """A program that eager accepts, with the method that will judge it."""

    program: Program
    example: Program  # the same, with values that are safe to compile it on
    method: Method

    def unit(self, device: str, options: Mapping[str, Any]) -> Unit:
        program = self.program
        calls = runnable.calls(self.example, device)
        arguments = [call[: len(program.arguments)] for call in calls]
        needs_taps = self.method is not Method.EQUALITY and not program.is_chain
        fn = runnable.load(program, device)
        return (TappedUnit if needs_taps else Unit)(
            fn, arguments, program.dynamic, options, program, program.fullgraph
        )


def prepare(program: Program, device: str, on_many_values: bool = False) -> Prepared:
    """Raises Unsupported if the program cannot be judged on this device."""
    if missing := runnable.missing_op(program):
        raise Unsupported(f"no op is called {missing}: pass the file that defines it as --setup")
    try:
        method = choose_method(program, on_many_values)
    except Unjudgeable as error:
        raise Unsupported(f"it has no single right answer: {error}") from error
    example = program
    if method is Method.EQUALITY:
        if not _has_room(program, device):
            raise Unsupported("the device has no room for it")
    elif program.is_chain:
        example = _safe_chain(program, device)
    elif not graphs.eager_accepts(program, as_it_is=True):
        raise Unsupported("eager refuses it on the CPU")
    if device != "cpu" and (
        not graphs.eager_accepts(example, device, as_it_is=True) or registry.trouble_with(device)
    ):
        raise Unsupported(NOT_ON_DEVICE)
    return Prepared(program, example, method)


def on_values(program: Program, device: str, sets: Sequence[Values] = ({},)) -> Subject:
    """The program's last call on each set of values. An input that a set lacks keeps its own."""
    if device != "cpu":
        # One transfer for each input: every wait on a shared GPU costs a turn of its time.
        names = (t.name for t in program.tensors if not t.on_cpu)
        movable = [name for name in names if all(name in s for s in sets)]
        moved = {name: torch.stack([s[name] for s in sets]).to(device) for name in movable}
        sets = [{**s, **{name: moved[name][n] for name in movable}} for n, s in enumerate(sets)]
    return Subject(
        runnable.caller(program, runnable.load(program, device)),
        lambda n: runnable.arguments(program, device, sets[n]),
        program.random_incoming_grad,
    )


def on_calls(program: Program, device: str) -> Subject:
    """The program with each of its calls, in order, as an input set."""
    calls = [replace(program, inputs=call, earlier=()) for call in program.calls]
    fn = runnable.caller(program, runnable.load(program, device))
    return Subject(fn, lambda n: runnable.arguments(calls[n], device))


def _safe_chain(chain: Program, device: str) -> Program:
    """Compiling runs the function, so its values must not poison a GPU's context."""
    if (chain.earlier or device != "cpu") and not graphs.eager_accepts(chain):
        raise Unsupported("eager refuses it on the CPU")
    if device == "cpu":
        return chain
    on_cpu = on_values(chain, "cpu", [values.own_set(chain)])
    is_safe = not chain.earlier and screening.accepted(chain, on_cpu, [0])
    return chain if is_safe else graphs.with_plain_values(chain)


def _has_room(program: Program, device: str) -> bool:
    """Both sides hold the inputs and, at worst, a result of twice that size for each statement."""
    sizes = [tensor.numel * tensor.dtype.bits // 8 for tensor in program.tensors]
    needed = 2 * (sum(sizes) + 2 * max(sizes) * len(program.nodes))
    return needed < _ALWAYS_FITS or needed < free_memory(torch.device(device))
