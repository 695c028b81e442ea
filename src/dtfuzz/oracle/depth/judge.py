"""Judge a program that is too deep to judge end to end, by cutting it where the compiler cuts it.

Three links lead from eager to the compiled results, and each is checked alone: Python to the traced
graphs, those graphs to their rewritten forms, and those forms to the generated kernels.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dtfuzz.capture.copies import is_plain, tensors_in
from dtfuzz.capture.generators import RandomState
from dtfuzz.capture.modes import Modes
from dtfuzz.capture.observe import Key, Results, Subject, observe
from dtfuzz.capture.recording import GraphRun, KernelRun, Recording
from dtfuzz.errors import first_line
from dtfuzz.oracle.depth.faults import GROSS, Fault, Tally, met_by_most
from dtfuzz.oracle.depth.kernels import check_draws_are_kept, check_kernels
from dtfuzz.oracle.depth.noisy import judge_by_noise
from dtfuzz.oracle.depth.rewrites import check_rewrites
from dtfuzz.oracle.depth.shadow import Shadow
from dtfuzz.oracle.depth.spread import HASTY_RUNS, MOST_RUNS, is_same
from dtfuzz.oracle.method import Effort, Size
from dtfuzz.results.verdict import Culprit, Judgement, Method, Part, Verdict, unjudged

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Call:
    """One call of a function on the subject's first input set, made in eager and compiled."""

    subject: Subject
    size: Size
    eager: Results
    compiled: Results
    recording: Recording  # of the compiled call
    # The compiled function's results with its graphs run in eager, or None if they are not known.
    traced: Callable[[], Results | None]
    is_random: bool = False
    emulates_casts: bool = False  # the compiler has promised to round wherever eager does
    effort: Effort = Effort.REPORT
    draws_alike: bool = False  # both sides, and each replay, draw the same random numbers

    @property
    def is_short(self) -> bool:
        """Whether it is held to a legal range. Compiled code may draw other random numbers."""
        return self.size.is_short and not self.is_random


@dataclass(frozen=True)
class Decision:
    """The verdict on a call, with what is known of where it goes wrong."""

    judgement: Judgement
    fault: Fault | None = None  # what the checks at depth found
    remarks: tuple[str, ...] = ()

    @property
    def is_inside(self) -> bool:
        """Whether the bug was seen inside the call, and not in one of its results."""
        found = self.judgement
        is_faults = self.fault is not None and found.method is Method.DEPTH
        return is_faults and (found.evidence is None or found.is_inside)


def judge_at_depth(call: Call, progress: Progress = lambda _: None) -> Decision:
    """Both sides must have given results of the same dtypes and shapes."""
    differing = _differing(call.eager, call.compiled)
    if not differing:
        return Decision(Judgement(Verdict.MATCH))
    tally = Tally(HASTY_RUNS if call.effort is Effort.REDUCE else MOST_RUNS)
    tally.emulates_casts = call.emulates_casts and call.effort is not Effort.SEARCH
    generators = RandomState(tensor.device for tensor in tensors_in(call.eager))
    with Modes(grad=False).entered(), generators.restored():
        fault = _first_fault(call, tally, progress)
    if call.is_random:
        return _concluded(fault, tally, lambda: "the compiled code draws other random numbers")
    gap = partial(_largest_difference, call.eager, differing)
    return _concluded(fault, tally, lambda: f"results differ by up to {gap():.2g} of their size")


def judge_part(run: GraphRun | KernelRun, emulates_casts: bool) -> Decision:
    """Judge one link of a call that is too large to repeat: its rewrites, or a run of kernels."""
    tally, fault = Tally(emulates_casts=emulates_casts), None
    try:
        with Modes(grad=False).entered():
            if isinstance(run, GraphRun):
                fault = check_rewrites(run, tally)
            else:
                fault = check_kernels(run, tally, lambda done, total: None)
    except Exception as error:
        tally.doubts.append(f"a part of it could not be run: {first_line(error)}")
    tally.remarks.append("it is too large to repeat, so its backward rewrites went unchecked")
    decision = _concluded(fault, tally, lambda: "it was judged piece by piece")
    return replace(decision, judgement=replace(decision.judgement, method=Method.DEPTH))


def _concluded(fault: Fault | None, tally: Tally, summary: Callable[[], str]) -> Decision:
    remarks = tuple(dict.fromkeys(tally.remarks))
    if fault:
        return Decision(fault.judgement, fault, remarks)
    if tally.doubts:
        return Decision(unjudged(tally.doubts[0]), None, remarks)
    resolution = float(f"{max(met_by_most(tally.resolutions), tally.coarsest):.2g}")
    if resolution > GROSS:
        reason = "rounding alone could change its results beyond recognition"
        return Decision(unjudged(reason), None, remarks)
    reason = f"{summary()}, and each of {tally.values:,} values on the way is within rounding"
    return Decision(
        Judgement(Verdict.ROUNDING, reason=reason, resolution=resolution), None, remarks
    )


def _largest_difference(eager: Results, compiled: Results) -> float:
    """Relative to the largest element of each result or, for gradients, of any gradient."""
    gaps: dict[Any, float] = {}
    sizes: dict[Any, float] = {}
    for key, b in compiled.items():
        if isinstance(b, Tensor) and b.numel() and not b.is_complex():
            a, group = eager[key].double(), key[0] if key[0] == "gradient" else key
            gap = float((a - b.double()).abs().nan_to_num(0, 0, 0).max())
            gaps[group] = max(gaps.get(group, 0), gap)
            sizes[group] = max(sizes.get(group, 0), float(a.abs().nan_to_num(0, 0, 0).max()), gap)
    return max((gaps[group] / (sizes[group] or 1) for group in gaps), default=0.0)


def _first_fault(call: Call, tally: Tally, progress: Progress) -> Fault | None:
    runs = call.recording.graph_runs if call.recording.has_taps else []
    for n, run in enumerate(runs, 1):
        graph = f"graph {n} of {len(runs)}"
        if fault := check_draws_are_kept(run.kernel_runs):
            return fault
        progress(f"the rewrites of {graph}")
        try:
            if fault := check_rewrites(run, tally):
                return fault
        except Exception as error:
            tally.doubts.append(f"a rewritten graph could not be run: {first_line(error)}")
        for kernels in run.kernel_runs:
            side = "backward" if kernels.is_backward else "forward"

            def report(done: int, total: int, about: str = f"{graph}, {side}") -> None:
                progress(f"the kernels of {about}: {done:,} of {total:,} buffers")

            # A custom op may call a compiled function, whose faults must not be in the reference.
            with torch.compiler.set_stance("force_eager"):
                if fault := check_kernels(kernels, tally, report):
                    return fault
    if runs and call.is_random and call.draws_alike and (fault := _with_other_draws(call, tally)):
        return fault
    if runs and not tally.doubts:
        progress("what Dynamo traced")
        with torch.enable_grad():
            traced = call.traced()
        if traced is None or not _differing(call.eager, traced):
            return None
        fault = _end_to_end(call, traced, Tally(tally.runs, doubts=tally.doubts))
        culprit = Culprit("dynamo", "tracing")
        return fault and replace(fault, judgement=replace(fault.judgement, culprit=culprit))
    if call.is_random and runs:
        return None
    progress("the results, end to end")
    tally.remarks += [f"judged end to end, since {doubt}" for doubt in tally.doubts[:1]]
    tally.doubts.clear()
    tally.resolutions.clear()
    return _end_to_end(call, call.compiled, tally)


def _with_other_draws(call: Call, tally: Tally) -> Fault | None:
    """A wrong gradient of right outputs. Wrong outputs may just have draws in other places."""
    outputs = {key: value for key, value in call.compiled.items() if key[0] is Part.OUTPUT}
    if not _differing(call.eager, call.compiled).keys() - outputs.keys():
        return None
    if _differing(call.eager, outputs) and _end_to_end(call, outputs, Tally(tally.runs)):
        return None
    return _end_to_end(call, call.compiled, Tally(tally.runs))


def _end_to_end(call: Call, claims: Results, tally: Tally) -> Fault | None:
    """Compare results with noisy fp64 runs of the whole call. It is coarse, but needs no taps."""

    def run(**settings: Any) -> tuple[Shadow, dict[Key, Tensor]]:
        arguments = call.subject.arguments(0)
        with torch.enable_grad(), Shadow(tensors_in(arguments), **settings) as shadow:
            results = observe(call.subject.fn, arguments, call.subject.random_incoming_grad)
        return shadow, {key: shadow.value(results[key]) for key in differing}

    differing = _differing(call.eager, claims)
    tally.values += len(differing)
    try:
        outlier = judge_by_noise(run, differing, call.eager, tally.resolutions, runs=tally.runs)
    except Exception as error:
        tally.doubts.append(f"it could not be run in fp64: {first_line(error)}")
        return None
    if outlier and (cause := run()[0].undefined):
        tally.doubts.append(f"its results differ, but may hang on {cause}")
        return None
    return Fault(outlier.as_bug(*outlier.key)) if outlier else None


def _differing(eager: Results, other: Results) -> dict[Key, Tensor]:
    tensors = {k: v for k, v in other.items() if isinstance(v, Tensor) and is_plain(v)}
    return {key: value for key, value in tensors.items() if not is_same(eager[key], value)}
