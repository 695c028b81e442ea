"""Run a model's last call with taps in its compiled code, and judge it at depth.

The checks at depth find a wrong value wherever it arises, but a reproducer can point only at a
result. So a fault is looked for again in the results, and until it shows there its evidence stays
an intermediate value, which the reducer then cuts the program down to.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from dtfuzz.capture.observe import Results, Subject
from dtfuzz.capture.recording import Recording
from dtfuzz.errors import first_line
from dtfuzz.inputs import runnable
from dtfuzz.oracle import exact
from dtfuzz.oracle.depth.judge import DeepCall, is_folding, judge_at_depth
from dtfuzz.oracle.judge import Ruling, structural_mismatch
from dtfuzz.oracle.runs import Runs, rule, run_sets
from dtfuzz.program.graph import GradMode, Program
from dtfuzz.results.verdict import Judgement, Kind, Verdict, unjudged
from dtfuzz.targets import taps
from dtfuzz.targets.base import Target
from dtfuzz.targets.dynamo import explain

# Up to here, bounds that know each op say more than noise does, and cost little.
SHORT_STATEMENTS, SHORT_ELEMENTS = 4, 2**18
Guard = Callable[[int], contextlib.AbstractContextManager[object]]


@dataclass(frozen=True)
class ModelCall:
    program: Program
    target: Target
    subject: Subject
    compiled_fn: Callable[..., Any]
    emulates_casts: bool
    is_hasty: bool = False

    def rule(self, guard: Guard) -> Ruling:
        """The compiled code runs inside `guard`."""
        with taps.hooked() if self.target.patches_compiler else contextlib.nullcontext():
            found = self._judge(guard)
        return Ruling(found, ((0, found),) if found.is_bug else ())

    def _judge(self, guard: Guard) -> Judgement:
        unused = self._seeded()
        eager = run_sets(self.subject.fn, self.subject, [0])
        is_random = not torch.equal(self._generator_state(), unused)
        for error in eager.errors.values():
            return unjudged(f"eager refuses it: {first_line(error)}")
        self._seeded()
        with taps.recording() as recording:
            compiled = run_sets(self.compiled_fn, self.subject, [0], guard)
        for error in compiled.errors.values():
            return explain(error)
        sides = eager.results[0], compiled.results[0]
        call = DeepCall(
            self.transparent, 0, *sides, recording, self._traced, is_random, self.is_hasty
        )
        found = structural_mismatch(*sides) or self._by_value(call)
        if self.target.keeps_layouts and not found.is_bug:
            found = exact.layout_difference(*sides) or found
        elements = sum(value.numel() for value in sides[0].values() if torch.is_tensor(value))
        return replace(found, elements=elements)

    def _by_value(self, call: DeepCall) -> Judgement:
        inside = judge_at_depth(call).judgement
        if inside.verdict is Verdict.MATCH:
            return inside
        if inside.is_bug and call.is_random and not call.recording.has_taps:
            return unjudged("it draws random numbers, and this target does not show which")
        shown = self._in_results(call, inside)
        is_enough = self.is_hasty and shown.is_bug and not shown.is_inside
        if self._is_short and not call.is_random and not is_enough:
            a, b = Runs({0: call.eager}, {}), Runs({0: call.compiled}, {})
            tight = rule(
                self.transparent, a, b, explain, emulates_casts=self.emulates_casts
            ).overall
            if is_folding(tight, inside, call.recording):
                return shown
            if tight.is_bug and not (inside.is_bug and tight.kind is Kind.SCALAR_ROUNDING):
                return tight
        return shown

    def _in_results(self, call: DeepCall, inside: Judgement) -> Judgement:
        if not inside.is_bug or not inside.is_inside or call.is_random:
            return inside
        outside = judge_at_depth(replace(call, recording=Recording(), is_hasty=True)).judgement
        if not outside.is_bug:
            return inside
        return replace(outside, op=inside.op, source=inside.source, culprit=inside.culprit)

    @cached_property
    def transparent(self) -> Subject:
        """Under `inference_mode` a recorder gets composite ops whole, and has no bound for them."""
        if self.program.grad_mode is not GradMode.INFERENCE:
            return self.subject
        program = replace(self.program, grad_mode=GradMode.NO_GRAD)
        fn = runnable.caller(program, runnable.load(program, self.target.device))
        return replace(self.subject, fn=fn)

    @property
    def _is_short(self) -> bool:
        is_small = all(tensor.numel <= SHORT_ELEMENTS for tensor in self.program.tensors)
        return is_small and len(self.program.nodes) <= SHORT_STATEMENTS

    def _traced(self) -> Results | None:
        self._seeded()
        with taps.without_backend():
            return run_sets(self.compiled_fn, self.subject, [0]).results.get(0)

    def _seeded(self) -> torch.Tensor:
        torch.manual_seed(0)
        return self._generator_state()

    def _generator_state(self) -> torch.Tensor:
        device = self.target.device
        if device == "cpu":
            return torch.get_rng_state()
        return torch.get_device_module(device).get_rng_state(device)  # type: ignore[no-any-return]
