"""Programs that may show a bug by themselves: pieces around the fault, then the whole call."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dtfuzz.capture import definitions
from dtfuzz.capture.convert import compiled_as, with_earlier_calls
from dtfuzz.capture.files import BadFile
from dtfuzz.capture.modes import Modes
from dtfuzz.capture.program import capture
from dtfuzz.capture.trace import Piece
from dtfuzz.checking.comparison import CallPair
from dtfuzz.checking.compilers import Compiler
from dtfuzz.checking.result import Leads
from dtfuzz.errors import UserError, first_line
from dtfuzz.inputs import runnable
from dtfuzz.inputs.describe import describe
from dtfuzz.oracle.depth.faults import Fault
from dtfuzz.program import edit
from dtfuzz.program.graph import Program, Tensor
from dtfuzz.program.validate import SETTING_KEY, validate
from dtfuzz.results.switch import EAGERS_DRAWS
from dtfuzz.targets.private.entry_points import INDUCTOR_CONFIG

_RADII = (1, 2, 4, 8)  # of the ever wider contexts in which an op may go wrong
_FEW_VALUES = 64  # more than these are weights or activations, which few bugs need


def leads_for(
    pair: CallPair | None,
    fault: Fault | None,
    compiler: Compiler,
    settings: Mapping[str, Any],
) -> Leads:
    """Capture the programs. `settings` are those that the file changed for its whole process.

    Without a `pair` the call is too large to repeat, and only its pieces are captured.
    """
    dynamic, options = compiler.dynamic, {**settings, **compiler.options}
    makers = [partial(_of_piece, piece) for piece in _pieces(fault)]
    programs: list[Program] = []
    makers += [partial(_of_call, pair, compiler.earlier_calls)] if pair else []
    obstacle: str | None = "the call is too large to repeat"
    for make in makers:
        obstacle = None  # the last, which is the whole call's, is the one to tell
        try:
            program = make()
            # With one call, automatic dynamic shapes are static ones.
            program = compiled_as(program, dynamic if program.earlier else bool(dynamic), options)
            programs += _without_weights_first(validate(edit.tidy(program, keep_order=True)))
        except (BadFile, UserError) as error:
            obstacle = str(error)
        except Exception as error:
            obstacle = f"it could not be captured: {first_line(error)}"
    if pair and pair.repeatable.is_random:  # its results can be compared only on eager's draws
        drawn = (dict([*program.settings, EAGERS_DRAWS]) for program in programs[-1:])
        programs += [replace(programs[-1], settings=tuple(own.items())) for own in drawn]
    custom = definitions.of_ops({op for program in programs for op in program.ops})
    prelude = "\n".join(filter(None, [custom, *_other_settings(options)]))
    return Leads(compiler.name, tuple(programs), prelude, obstacle, _neighbours(fault))


def _neighbours(fault: Fault | None) -> dict[str, tuple[str | None, str | None]]:
    if not (fault and fault.trace) or fault.position is None or fault.is_isolated:
        return {}
    trace, position = fault.trace, fault.position
    steps = (trace.steps[n] for r in reversed(_RADII) for n in trace.around(position, r))
    return {step.name: (step.source, step.place.module) for step in steps}  # the nearest win


def _pieces(fault: Fault | None) -> list[Piece]:
    if fault is None or fault.trace is None or fault.position is None:
        return []
    trace, position = fault.trace, fault.position
    choices = [[position], *(trace.around(position, radius) for radius in _RADII)]
    if fault.in_kernels:
        choices.append(list(range(len(trace.steps))))
    return [trace.piece(chosen) for chosen in dict.fromkeys(map(tuple, choices))]


def _of_piece(piece: Piece) -> Program:
    with Modes().entered():
        return capture(piece.fn, piece.arguments)


def _of_call(pair: CallPair, earlier: Sequence[object]) -> Program:
    args, kwargs, _ = pair.repeatable.reset()
    fn = pair.repeatable.fn
    with pair.eager_modes.entered():
        program = capture(fn, args, kwargs, keep_arguments=True)
    program = replace(program, random_incoming_grad=pair.random_incoming_grad)
    return with_earlier_calls(program, fn, earlier)


def _without_weights_first(program: Program) -> Iterator[Program]:
    """The program with seeded draws for its large tensors, then as it is.

    A chain keeps its values, since its reduction ends in a few of them anyway.
    """

    def drawn(tensor: Tensor) -> Tensor:
        if len(tensor.values) <= _FEW_VALUES or not tensor.dtype.is_float:
            return tensor
        recipe = describe(tensor.name, runnable.own_values(tensor), _FEW_VALUES).recipe
        return replace(tensor, values=(), recipe=recipe)

    if not program.is_chain and (light := edit.map_tensors(program, drawn)) != program:
        yield light
    yield program


def _other_settings(options: Mapping[str, Any]) -> Iterator[str]:
    """Statements for the settings that a program cannot hold, as they are not numbers or flags."""
    for key, value in options.items():
        if SETTING_KEY.fullmatch(key) and not isinstance(value, int | float):
            with contextlib.suppress(ValueError, SyntaxError):  # such as a function
                ast.literal_eval(repr(value))
                yield f"import {INDUCTOR_CONFIG}\n{INDUCTOR_CONFIG}.{key} = {value!r}"
