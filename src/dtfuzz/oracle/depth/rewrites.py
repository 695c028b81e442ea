"""The rewrite check: a graph must mean the same before and after the compiler has rewritten it.

Both forms run in fp64 with casts between floats doing nothing, so rounding plays no part, and a
fault that a model dilutes a thousandfold still stands out. Precision is the kernel check's job.
"""

from __future__ import annotations

import bisect
import contextlib
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from dtfuzz.capture.copies import Copier, is_plain, tensors_in
from dtfuzz.capture.generators import RandomState
from dtfuzz.capture.modes import Modes
from dtfuzz.capture.observe import Key, Subject, observe
from dtfuzz.capture.places import input_name, interpret
from dtfuzz.capture.recording import GraphRun, Rewrite
from dtfuzz.capture.state import forget_casts
from dtfuzz.capture.trace import Trace, slots_in, trace
from dtfuzz.oracle.depth.faults import GROSS, Fault, Tally, met_by_most
from dtfuzz.oracle.depth.noise import Noise, RewriteNoise
from dtfuzz.oracle.depth.noisy import Outlier
from dtfuzz.oracle.depth.shadow import Shadow
from dtfuzz.oracle.depth.spread import FIRST_RUNS, HASTY_RUNS, MOST_RUNS, Spread, is_same
from dtfuzz.results.verdict import Culprit, Part
from dtfuzz.targets.private.pytree import tree_leaves, tree_map_only
from dtfuzz.targets.private.swallowed import if_possible

Print = tuple[float, float]  # the sums of a tensor's magnitudes and of their squares
_FP64_NOISE = 1e-11  # between prints of one value that is computed in two ways


@dataclass(frozen=True)
class _Form:
    """One form of a graph, ready to run."""

    fn: Callable[..., Any]
    inputs: Sequence[Any]
    modes: Modes
    backward: bool = False
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    shared: frozenset[int] = frozenset()  # the ids of inputs that need no copy

    def run(self, noise: Noise | None = None) -> tuple[Shadow, dict[Key, Tensor]]:
        with self._shadowed(noise) as (shadow, arguments):
            results = observe(self._call, arguments, random_incoming_grad=True)
        return shadow, {k: shadow.value(v) for k, v in results.items() if isinstance(v, Tensor)}

    def traced(self) -> tuple[Shadow, Trace]:
        with self._shadowed(None) as (shadow, arguments):
            return shadow, trace(Subject(self._call, lambda _: (), True), arguments)

    def printed(self) -> tuple[Trace, dict[int, list[tuple[int, Print]]]]:
        """With the size and the print of each step's float results."""
        shadow, ops = self.traced()
        prints = {}
        for n, step in enumerate(ops.steps):
            results = [step.values[slot].tensor for slot in slots_in(step.results)]
            values = [shadow.value(t) for t in results if is_plain(t) and t.is_floating_point()]
            prints[n] = [(value.numel(), _print(value)) for value in values]
        return ops, prints

    @contextlib.contextmanager
    def _shadowed(self, noise: Noise | None) -> Iterator[tuple[Shadow, tuple[Any, ...]]]:
        copier, copies = Copier(), {}
        for tensor in filter(is_plain, tensors_in(self.inputs)):
            copy = tensor if id(tensor) in self.shared else copier(tensor)
            copies[id(tensor)] = copy.requires_grad_(tensor.requires_grad)
        arguments = tuple(copies.get(id(value), value) for value in self.inputs)
        RandomState(tensor.device for tensor in copies.values()).restore(seed=0)
        forget_casts()
        shadow = Shadow(copies.values(), noise, fixes_draws=True)
        with self.context(), torch.enable_grad(), shadow:
            yield shadow, arguments

    def _call(self, *arguments: Any) -> Any:
        # Under inference_mode composite ops would arrive whole, and some hide a copy in a view.
        with replace(self.modes, inference=False).entered():
            outputs = tree_leaves(self.fn(*arguments))
        return outputs if self.backward else tree_map_only(Tensor, Tensor.detach, outputs)


def check_rewrites(run: GraphRun, tally: Tally) -> Fault | None:
    backward = any(kernels.is_backward for kernels in run.kernel_runs)
    shared = frozenset(id(run.inputs[n]) for n in run.shared)
    original = _Form(partial(interpret, run.graph), run.inputs, run.modes, backward, shared=shared)
    rewritten = replace(original, fn=run.compiled, context=run.without_kernels)
    coarsest = tally.coarsest
    outlier = _compare(original, rewritten, tally)
    with if_possible():
        if (outlier or tally.coarsest > GROSS) and _only_amplifies(original, rewritten):
            outlier, tally.coarsest = None, coarsest
    if outlier is None:
        return None
    part, position = outlier.key
    reason = f"the compiler rewrote the graph so that, even in fp64, {outlier.reason}"
    judgement = outlier.as_bug(Part.INTERMEDIATE, position, reason.partition(", beyond")[0])
    fault = Fault(judgement, _describe(run.graph, part, position))
    with if_possible():
        culprit = _guilty_pass(run, original) if tally.runs == MOST_RUNS else None
        judgement = replace(judgement, culprit=culprit)
        fault = replace(fault, judgement=judgement)
    with if_possible():
        ops, guess = _first_lost(original, rewritten, outlier)
        step = ops.steps[guess]
        judgement = replace(judgement, op=step.name, source=step.source)
        return Fault(judgement, fault.where, step.place.module, ops, guess)
    return fault


def _compare(original: _Form, rewritten: _Form, tally: Tally) -> Outlier[Key] | None:
    before, expected = original.run()
    after, actual = rewritten.run()
    pending = {}
    for key, exact in expected.items():
        claim = actual[key]
        if claim.shape != exact.shape:
            raise ValueError("the rewritten graph gives other shapes")
        if is_plain(claim) and not is_same(claim, exact):
            # Dropping a NaN, as a fused kernel does for a masked row, is judged in short programs.
            claim = torch.where(exact.isnan(), exact, claim) if exact.is_floating_point() else claim
            dtype = torch.float32 if exact.is_floating_point() else None
            spread = Spread(claim, exact, dtype=dtype)
            if spread.excess(is_smooth=False) and not _is_residue(spread, expected):
                pending[key] = spread
    tally.values += len(expected)
    if pending and (before.drew_freely or after.drew_freely):
        tally.remarks.append("the rewrites of a graph went unchecked, as it draws in other ways")
        return None
    excesses, differing = {}, _substantial(list(pending.values()), expected)
    for seed in range(tally.runs if pending else 0):
        _, noisy = rewritten.run(RewriteNoise(seed, before.sources))
        # The original may cancel to its last bits what a rewrite drops, or not repeat itself.
        again = original.run(RewriteNoise(seed, before.sources))[1] if seed == FIRST_RUNS else {}
        for key, spread in pending.items():
            spread.add(noisy[key], around=actual[key])
            if key in again:
                spread.add(again[key])
        excesses = {k: e for k, spread in pending.items() if (e := spread.excess(is_smooth=False))}
        if not (pending := {key: pending[key] for key in excesses}):
            break
        if seed >= FIRST_RUNS and any(spread.is_far_out() for spread in pending.values()):
            break
    if after.sources - before.sources and (
        found := [*filter(None, map(Spread.resolution, differing))]
    ):
        agreeing = [0.0] * (len(expected) - len(found))
        coarsest = min(statistics.median(found), met_by_most(found + agreeing))
        tally.coarsest = max(tally.coarsest, coarsest)
    return next((Outlier(key, pending[key], excess) for key, excess in excesses.items()), None)


def _is_residue(spread: Spread, results: dict[Key, Tensor]) -> bool:
    """Whether both forms give zero but for fp64's rounding, which no noise between ops shows."""
    if not spread.is_float or _substantial([spread], results):
        return False
    return bool(spread.claimed.isfinite().all()) and not _substantial(
        [Spread(spread.exact, spread.claimed)], results
    )


def _substantial(spreads: list[Spread], results: dict[Key, Tensor]) -> list[Spread]:
    """Without those that are zero but for fp64's rounding, as the gradient of a key's bias is."""
    sizes = [_print(t)[0] for t in results.values() if spreads and is_plain(t) and t.numel()]
    return [s for s in spreads if _print(s.exact)[0] > _FP64_NOISE * statistics.median(sizes)]


def _only_amplifies(original: _Form, rewritten: _Form) -> bool:
    """Whether both end in the very same ops, on operands that agree.

    The inverse of a singular matrix, for one, makes anything of the last bits of its operand.
    """
    (before, ours), (after, theirs) = original.traced(), rewritten.traced()
    edge = [(slot, theirs.outputs[key]) for key, slot in ours.outputs.items()]
    held = {s: h.tensor for step in (*ours.steps, *theirs.steps) for s, h in step.values.items()}
    for a, b in edge:  # which grows
        if a not in held or b not in held:  # an input that one of them never reads
            if a in ours.makers or b in theirs.makers:
                return False
            continue
        x, y = before.value(held[a]), after.value(held[b])
        if x.shape != y.shape:
            return False
        if not x.numel() or not Spread(y, x, dtype=torch.float32).excess(is_smooth=False):
            continue
        if a not in ours.makers or b not in theirs.makers:
            return False
        steps = ours.steps[ours.makers[a]], theirs.steps[theirs.makers[b]]
        if steps[0].spelling(a) != steps[1].spelling(b):
            return False
        operands = zip(*(slots_in(step.arguments) for step in steps), strict=True)
        edge += [pair for pair in operands if pair not in edge]
    return bool(edge)


def _describe(graph: fx.GraphModule, part: Part, position: int) -> str:
    if part is Part.OUTPUT:
        return f"output {position} of a traced graph"
    name = input_name(graph, position)
    return f"the gradient of {name}" if part is Part.GRADIENT else f"{name}, mutated"


def _guilty_pass(run: GraphRun, original: _Form) -> Culprit | None:
    """The first pass whose graph means something else than the one that it was given."""
    values: dict[str, Any] = {}
    for kernels in reversed(run.kernel_runs):
        names = [node.name for node in kernels.graph.graph.find_nodes(op="placeholder")]
        values |= dict(zip(names, kernels.inputs, strict=True))

    def differs(first: Rewrite, last: Rewrite) -> bool:
        if first.stage == "pre-grad":
            form = original
        else:
            placeholders = first.before.graph.find_nodes(op="placeholder")
            form = _Form(original.fn, [values[node.name] for node in placeholders], Modes(False))
        before, after = (
            replace(form, fn=partial(interpret, g)) for g in (first.before, last.after)
        )
        return _compare(before, after, Tally(HASTY_RUNS)) is not None

    for kernels in run.kernel_runs:
        for stage, group in itertools.groupby(kernels.rewrites, key=lambda r: r.stage):
            passes = list(group)
            with contextlib.suppress(KeyError):  # a gradient that this call never needed
                if differs(passes[0], passes[-1]):
                    n = bisect.bisect_left(passes[:-1], True, key=partial(differs, passes[0]))
                    return Culprit(stage, passes[n].name)
    return None


def _first_lost(original: _Form, rewritten: _Form, outlier: Outlier[Key]) -> tuple[Trace, int]:
    """The first op whose value the rewritten graph never holds, nor any value made from it.

    A value that is merely fused away is vouched for by the later values that do agree. Only those
    on the way to the wrong result count, since others may dilute the fault beyond notice.
    """
    ops, prints = original.printed()
    held: dict[int, list[Print]] = defaultdict(list)
    for size, found in itertools.chain(*rewritten.printed()[1].values()):
        held[size].append(found)
    at_end = _gap(_print(outlier.spread.claimed), _print(outlier.spread.exact))
    tolerance = max(_FP64_NOISE, min(at_end, 1e-3) / 1000)

    def is_held(size: int, wanted: Print) -> bool:
        return any(_gap(wanted, other) <= tolerance for other in held[size])

    vouched: set[int] = set()
    needed = {ops.makers.get(ops.outputs[outlier.key], len(ops.steps) - 1)}
    for n in filter(needed.__contains__, reversed(range(len(ops.steps)))):
        needed.update(ops.feeding(n))
        telling = [item for item in prints[n] if item[1][0] != item[1][1]]  # not zeros and ones
        agree = [is_held(*item) for item in telling]
        # An op with several results may be wrong in one only.
        if agree and (all(agree) if ops.steps[n].is_backward else agree[0]):
            vouched.add(n)
        if n in vouched:
            vouched.update(ops.feeding(n))
    computing = [n for n in sorted(needed) if ops.steps[n].computes]
    lost = [n for n in computing if n not in vouched] or computing[-1:]
    return ops, next((n for n in lost if any(p[0] != p[1] for _, p in prints[n])), lost[-1])


def _print(tensor: Tensor) -> Print:
    sizes = tensor.double().abs().nan_to_num(0, 0, 0)
    sizes = sizes.masked_fill(sizes > 1e30, 0)  # a mask would drown the rest
    return float(sizes.sum()), float(sizes.square().sum())


def _gap(a: Print, b: Print) -> float:
    return max(abs(x - y) / (max(x, y) or 1) for x, y in zip(a, b, strict=True))
