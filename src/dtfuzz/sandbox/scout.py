"""Look for a use of one op that is worth compiling.

Inductor's decompositions are Python functions that also run on real tensors, at a twentieth of the
cost of compiling them. So the scout tries many uses of single ops that way, and hands over the
first that goes wrong. That only chooses what is compiled next: the verdict comes of compiling it.
"""

from __future__ import annotations

import warnings
from collections.abc import Container
from dataclasses import replace

from dtfuzz.capture.observe import Subject
from dtfuzz.coverage.cells import alone
from dtfuzz.generate import graphs
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.guide import Guide
from dtfuzz.inputs import runnable, values
from dtfuzz.oracle.runs import rule, run_sets
from dtfuzz.program.graph import Genre, Mode, Program
from dtfuzz.program.scope import Scope
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.results.verdict import Kind
from dtfuzz.sandbox import screening
from dtfuzz.targets.decompose import decomposing
from dtfuzz.targets.dynamo import explain

USES = 150  # for one program, which then costs about what a model block does
_THEMES: values.Themes = {values.ordinary: 1, values.ties: 1, values.near_scalars: 1}
_MODES = (Mode.FORWARD, Mode.BACKWARD)  # the others need a compiler
_OF_FORM = (Kind.DTYPE, Kind.SHAPE, Kind.CRASH)
_SAMPLES = 16


def is_useful(scope: Scope, targets: list[TargetName]) -> bool:
    decomposes = any(target.backend in (INDUCTOR, "aoti") for target in targets)
    return decomposes and Genre.OPS in scope.genres and not set(_MODES).isdisjoint(scope.modes)


def scouted(seed: int, scope: Scope, tried: Container[str]) -> Program | None:
    """The first use that goes wrong and is not among the cells `tried`, or else the last one."""
    scope = replace(scope, modes=tuple(mode for mode in scope.modes if mode in _MODES))
    choices, guide, program = Seeded(seed), Guide(scope, None), None
    with warnings.catch_warnings(action="ignore"):
        for n in range(USES):
            if not (program := graphs.generate(choices, scope, guide, 1, min_ops=1)):
                break
            is_worth_it = not program.is_large and alone(program) not in tried
            if is_worth_it and (wrong := _going_wrong(program, seed + n)):
                return wrong
    return program


def _going_wrong(program: Program, seed: int) -> Program | None:
    """The program with values that its decomposition gets wrong."""
    sets = values.themed_sets(program, seed, _THEMES)
    subject = Subject(
        runnable.caller(program, runnable.load(program, "cpu")),
        lambda n: runnable.arguments(program, "cpu", sets[n]),
        program.random_incoming_grad,
    )
    eager = screening.runs(program, subject, range(len(sets)))
    # Compiled code keeps 16-bit intermediates in fp32 and this run does not, so its values differ.
    has_half = any(tensor.dtype.is_half for tensor in program.tensors)
    numbers = list(eager.results)[: 1 if has_half else None]
    decomposed = run_sets(subject.fn, subject, numbers, lambda _: decomposing())
    for n, judgement in rule(subject, eager, decomposed, explain, samples=_SAMPLES).bugs:
        if not has_half or judgement.kind in _OF_FORM:
            return runnable.with_values(program, sets[n])
    return None
