"""Apply `second_opinion` to elements outside their legal range, and describe eager's bugs."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from dtfuzz.capture.observe import Key, Results, observe
from dtfuzz.oracle import evidence, second_opinion
from dtfuzz.oracle.compare import comparable
from dtfuzz.oracle.envelope import Envelope, Stacks
from dtfuzz.oracle.search import Search, Violation
from dtfuzz.oracle.second_opinion import NEARER, Opinion, Sign
from dtfuzz.results.verdict import Blame, Judgement, Verdict


def unrepeatable(search: Search, found: Violation) -> Judgement | None:
    """Eager's bug, if two of its runs differ grossly in a wrong result and one is not legal."""
    if found.sampler.tape.draws:
        return None
    repeats = (_eager_again(search, found.row) for _ in range(second_opinion.REPEATS))
    keys = [key for key, wrong in found.wrong.items() if wrong.any()]
    for results, key in itertools.product([found.sampler.tape.values, *repeats], keys):
        envelope, first = found.sampling.envelopes[key], search.eager[key][found.row]
        again = comparable(results[key].detach().cpu())
        if again.shape != first.shape:
            continue
        differs = second_opinion.differs_grossly(first, again)
        for eager in (first[None], again[None]):
            if (wrong := differs & ~envelope.admits(eager)).any():
                return _eager_bug(search, found, key, Sign.UNREPEATABLE, eager, envelope, wrong)
    return None


def separate(search: Search, found: Violation) -> tuple[Stacks, Judgement | None]:
    """The wrong elements that stay the compiler's, and eager's bug if the others show one.

    Where eager's value is legal and only its other loop is wrong, these inputs show no bug of
    either side, and a doubt is left in `search`.
    """
    left, eager_bug = dict(found.wrong), None
    if found.sampler.tape.draws:
        return left, None
    run = partial(_eager_again, search, found.row)
    for key in (key for key, wrong in found.wrong.items() if wrong.any()):
        envelope, eager = found.sampling.envelopes[key], search.eager[key][[found.row]]
        asked = unexplained = second_opinion.asked(left[key])
        sides = eager[0], search.compiled[key][found.row]
        for opinion in second_opinion.opinions(run, key, *sides, asked[0]):
            explained = unexplained & opinion.sides & ~envelope.admits(opinion.values[None])
            if not explained.any():
                continue
            unexplained = unexplained & ~explained
            if opinion.sign is Sign.REFERENCE:
                legal = _around(opinion, eager, envelope)
                eager_bug = _eager_bug(search, found, key, opinion.sign, eager, legal, explained)
            else:
                search.doubt = opinion.sign.value
        if not torch.equal(asked, unexplained):
            left[key] = unexplained
    return left, eager_bug


def _eager_again(search: Search, row: int) -> Results:
    subject = search.subject
    with torch.enable_grad():
        args = subject.arguments(search.sets[row])
        return observe(subject.fn, args, subject.random_incoming_grad)


def _around(opinion: Opinion, eager: Tensor, envelope: Envelope) -> Envelope:
    """The values that side with a reference. The sampled range has eager's mistake in it."""
    values = opinion.values[None]
    room = ((values.double() - eager.double()).abs() / NEARER).nan_to_num(0, 0, 0)
    low, high = ((values + way * room).to(values.dtype) for way in (-1, 1))
    return replace(envelope, low=low, high=high, nan=values != values)


def _eager_bug(
    search: Search,
    found: Violation,
    key: Key,
    sign: Sign,
    eager: Tensor,
    legal: Envelope,
    wrong: Tensor,
) -> Judgement:
    compiled, sampler = search.compiled[key][[found.row]], found.sampler
    if sign is Sign.REFERENCE:
        exact = legal.low.double() / 2 + legal.high.double() / 2
    else:
        exact = sampler.exact(search.sets[found.row], key)
    levels = evidence.seriousness(eager, exact.to(eager.dtype), wrong)
    dtype = sampler.tape.results[key].dtype
    shown = evidence.describe(key, dtype, eager, compiled, exact, legal, levels)
    reason = f"eager gives {shown.eager}, compiled {shown.compiled}; {sign.value}"
    kind = evidence.KINDS[int(levels.max())]
    return Judgement(Verdict.BUG, kind, Blame.EAGER, reason=reason, evidence=shown)
