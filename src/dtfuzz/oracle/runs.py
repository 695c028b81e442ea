"""Run a function eager and compiled on its input sets, and rule on results and errors alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from dtfuzz.capture.observe import Results, Subject, observe
from dtfuzz.errors import first_line
from dtfuzz.oracle.judge import FILING_SAMPLES, Ruling, judge
from dtfuzz.results.verdict import EAGER_REFUSES, Judgement, Kind, Verdict, bug, unjudged

_ABOUT_SUPPORT = re.compile(r"device|\bCPU\b|ScalarType")


@dataclass(frozen=True)
class Runs:
    """What one side did with each input set."""

    results: dict[int, Results]
    errors: dict[int, Exception]


def run_sets(
    fn: Callable[..., Any],
    subject: Subject,
    sets: Iterable[int],
    guard: Callable[[int], AbstractContextManager[object]] = nullcontext,
) -> Runs:
    """Call `fn`, which is the subject's function or its compiled form, each time inside `guard`."""
    runs = Runs({}, {})
    for n in sets:
        args = subject.arguments(n)
        with guard(n):
            try:
                runs.results[n] = observe(fn, args, subject.random_incoming_grad)
            except Exception as error:
                runs.errors[n] = error
    return runs


def rule(
    subject: Subject,
    eager: Runs,
    compiled: Runs,
    explain: Callable[[Exception], Judgement],
    *,
    emulates_casts: bool = False,
    samples: int = FILING_SAMPLES,
) -> Ruling:
    """`explain` gives the verdict on an error that only the compiled side raised."""
    both = {n: results for n, results in compiled.results.items() if n in eager.results}
    ruling = Ruling(Judgement(Verdict.MATCH) if eager.results else never_ran(eager))
    if both:
        ruling = judge(subject, eager.results, both, emulates_casts=emulates_casts, samples=samples)
    found = list(ruling.bugs)
    for n in [n for n in compiled.errors if n in eager.results][:1]:
        found.append((n, explain(compiled.errors[n])))
    for n in [n for n in refusals(eager) if n in compiled.results][:1]:
        found.append((n, bug(Kind.MISSING_ERROR, first_line(eager.errors[n]))))
    bugs = [(n, judgement) for n, judgement in found if judgement.is_bug]
    bugs.sort(key=lambda item: list(Kind).index(item[1].kind or Kind.VALUE))
    if not found:
        return ruling
    counts = ruling.overall.elements, ruling.overall.too_wide
    overall = replace((bugs or found)[0][1], elements=counts[0], too_wide=counts[1])
    return Ruling(overall, tuple(bugs))


def never_ran(eager: Runs) -> Judgement:
    """Two errors are no match: the machine may be the cause of both."""
    errors = [first_line(error) for error in eager.errors.values()]
    return unjudged(": ".join([EAGER_REFUSES, *errors[:1]]))


def refusals(eager: Runs) -> list[int]:
    """The input sets whose errors a compiler should raise too.

    It may well support a dtype that eager has no kernel for, or an operand on another device.
    """
    return [
        n
        for n, error in eager.errors.items()
        if not isinstance(error, NotImplementedError)
        and not _ABOUT_SUPPORT.search(first_line(error))
    ]
