"""Judge by equality all that a caller can see: values, who shares memory, and strides.

Values can be judged so only in a program that `exactness` has certified.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from dtfuzz.capture.observe import Results, Subject
from dtfuzz.errors import first_line
from dtfuzz.inputs.dtypes import identical
from dtfuzz.inputs.overlap import overlap, same_storage, significant_strides
from dtfuzz.oracle.evidence import about, index_of
from dtfuzz.oracle.judge import Ruling, structural_mismatch
from dtfuzz.oracle.runs import Runs, run_sets
from dtfuzz.results.verdict import Judgement, Kind, Part, Verdict, bug, unjudged


def rule(
    subject: Subject,
    compiled_fn: Callable[..., Any],
    eager: Runs,
    compiled: Runs,
    explain: Callable[[Exception], Judgement],
    every_call: bool,
    layouts: bool = True,
) -> Ruling:
    """The input sets are a sequence of calls, whose results were all kept until its end.

    Without `every_call`, an earlier call counts only if a later one has overwritten its outputs.
    """
    if eager.errors:
        return Ruling(
            unjudged(f"eager refuses it: {first_line(next(iter(eager.errors.values())))}")
        )
    last = max(eager.results)
    elements = sum(
        value.numel() for results in eager.results.values() for value in results.values()
    )
    for n in reversed(eager.results):
        if n in compiled.errors:
            found: Judgement | None = explain(compiled.errors[n])
        elif (found := difference(eager.results[n], compiled.results[n], layouts)) and n < last:
            again = run_sets(compiled_fn, subject, [n]).results.get(n)
            if again is not None and not difference(eager.results[n], again, layouts):
                found, n = bug(Kind.ALIAS, "a later call overwrites an output"), last
        if found and (every_call or n == last):
            return Ruling(replace(found, elements=elements), ((n, found),) if found.is_bug else ())
    return Ruling(Judgement(Verdict.MATCH, elements=elements))


def difference(eager: Results, compiled: Results, layouts: bool = True) -> Judgement | None:
    """The most serious way in which two calls differ."""
    found = structural_mismatch(eager, compiled) or value_difference(eager, compiled)
    return found or (layout_difference(eager, compiled) if layouts else None)


def layout_difference(eager: Results, compiled: Results) -> Judgement | None:
    """Results that share memory on one side only, or else an output with other strides."""
    keys = [k for k, v in eager.items() if isinstance(v, Tensor) and k[0] is not Part.GRADIENT]
    for a, b in combinations(keys, 2):
        sides = [(results[a], results[b]) for results in (eager, compiled)]
        # Disjoint parts of one storage are harmless: no write to one shows in the other.
        shares = [same_storage(*pair) for pair in sides]
        if a[0] is Part.OUTPUT and shares[0] != shares[1] and any(overlap(*p) for p in sides):
            side = "eager" if shares[0] else "compiled"
            other = "an input" if b[0] is Part.INPUT else "another output"
            wrong = bug(Kind.ALIAS, f"an output shares memory with {other} only in {side}")
            return replace(wrong, evidence=replace(about(a, eager[a]), partner=b))
    for key in (key for key in keys if key[0] is Part.OUTPUT):
        if not _keeps_strides(eager[key], compiled[key]):
            strides = (
                f"eager gives strides {eager[key].stride()}, compiled {compiled[key].stride()}"
            )
            return replace(bug(Kind.STRIDE, strides), evidence=about(key, eager[key]))
    return None


def _keeps_strides(eager: Tensor, compiled: Tensor) -> bool:
    """Of a view that is not its whole buffer, Inductor promises only the order of the strides."""
    ours, theirs = significant_strides(eager), significant_strides(compiled)
    if eager.untyped_storage().nbytes() == eager.nbytes:
        return ours == theirs
    pairs = combinations(zip(ours, theirs, strict=True), 2)
    return all((a - b) * (c - d) >= 0 for (a, c), (b, d) in pairs if a and b and c and d)


def value_difference(eager: Results, compiled: Results, bitwise: bool = False) -> Judgement | None:
    """Unless `bitwise`, the two zeros count as one value: an exact sum may give either."""
    for key, a in eager.items():
        if not isinstance(a, Tensor):
            continue
        b = compiled[key]
        # A write through a view of another dtype can leave a NaN.
        if not (differs := ~identical(a, b) if bitwise else (a != b) & ((a == a) | (b == b))).any():
            continue
        index = index_of(int(differs.flatten().to(torch.uint8).argmax()), a.shape)
        right, wrong = a[index].item(), b[index].item()
        is_either_zero = a.is_floating_point() and right == 0 and not bitwise
        low, high = (-0.0, 0.0) if is_either_zero else (right, right)
        evidence = replace(
            about(key, a),
            index=index,
            eager=right,
            compiled=wrong,
            low=low if right == right else None,
            high=high if right == right else None,
            nan_legal=right != right,
            differing=int(differs.sum()),
        )
        kind = Kind.ACCURACY if bitwise else Kind.VALUE
        return replace(bug(kind, f"eager gives {right}, compiled {wrong}"), evidence=evidence)
    return None
