"""Evaluate a program whose compiled function is given, as the false-alarm benchmark does."""

from __future__ import annotations

from dataclasses import dataclass, replace

from dtfuzz.capture.observe import Subject
from dtfuzz.inputs import runnable
from dtfuzz.oracle.judge import Ruling
from dtfuzz.program.graph import GradMode, Program
from dtfuzz.results.verdict import Method
from dtfuzz.sandbox.evaluate import Build, Conditions, Guard, evaluate
from dtfuzz.targets.base import Function, Lowered, Target


@dataclass(frozen=True)
class ModelCall:
    program: Program
    target: Target
    subject: Subject
    compiled_fn: Function
    emulates_casts: bool

    @property
    def transparent(self) -> Subject:
        return self.subject

    def rule(self, guard: Guard) -> Ruling:
        """The program's own function, inside `guard`, stands for the compiled one."""
        program = replace(self.program, emulate_casts=self.emulates_casts)
        if program.grad_mode is GradMode.INFERENCE:
            program = replace(program, grad_mode=GradMode.NO_GRAD)
        build = Build(Lowered((), lambda: runnable.load(program, "cpu")), Method.DEPTH)
        found = evaluate(program, self.target, Conditions(around_compiled=guard), build)
        return Ruling(found.judgement)
