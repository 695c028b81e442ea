"""Look for an element that lies outside its envelope, spending draws only where doubt remains.

A dozen draws over many input sets clear nearly all legal differences. What is left gets hundreds,
one input set at a time, since a bug report must not rest on a draw that happened to be missing.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

import torch
from torch import Tensor

from dtfuzz.capture.observe import Key, Subject
from dtfuzz.oracle import evidence
from dtfuzz.oracle.compare import gross
from dtfuzz.oracle.envelope import Envelope, Sampler, Sampling, Stacks
from dtfuzz.oracle.masks import Mask
from dtfuzz.oracle.record import record
from dtfuzz.oracle.rules import Rules

SCREENING_SAMPLES = 12
MIN_FILING_SAMPLES, FILING_ELEMENTS = 32, 2**19  # large tensors get fewer, until they are reduced
MAX_FILINGS = 4  # input sets per graph that get that many; the rest count as too wide
SCREENING_ELEMENTS = 2**15  # of the largest tensor, over the input sets screened
_AGREEMENT = 0.02  # with fp64; where eager is that close, a result is not ill-conditioned


class Cause(StrEnum):
    """Why a difference is by design, from the mildest."""

    LAST_BIT = "results differ in the last bit"
    FORMULA = "another order of operations, or another maths library"
    FP32 = "16-bit intermediates are kept in fp32"
    BOUNDS = "a mix of kept roundings, summation order and library error"
    ZERO = "which zero is returned is unspecified"
    TIE = "which of tied positions is returned is unspecified"
    RANDOM = "the random draws differ, and come from the same distribution"
    UNDEFINED = (
        "an out-of-range cast or shift, a tie, a hinge, a repeated index or the bits of a NaN"
    )


@dataclass(frozen=True)
class Violation:
    """The elements of one input set that no draw explains."""

    row: int
    sampler: Sampler
    sampling: Sampling
    wrong: Stacks


def rows_with(flags: Stacks) -> list[int]:
    each = torch.stack([where.reshape(len(where), -1).any(1) for where in flags.values()])
    return each.any(0).nonzero().flatten().tolist()


def take(stacks: Stacks, rows: list[int]) -> Stacks:
    return {key: stack[rows] for key, stack in stacks.items()}


@dataclass
class Search:
    """Both sides' results, a row for each input set, and what the search has learnt about them."""

    subject: Subject
    sets: list[int]
    eager: Stacks
    compiled: Stacks
    samples: int
    causes: set[Cause] = field(default_factory=set)
    doubt: str | None = None
    too_wide: int = 0
    blind: set[int] = field(default_factory=set)  # rows with a gross difference that proves nothing
    _samplers: dict[int, Sampler] = field(default_factory=dict)

    def sampler(self, row: int) -> Sampler:
        if row not in self._samplers:
            with torch.enable_grad():
                self._samplers[row] = Sampler(self.subject, record(self.subject, self.sets[row]))
        return self._samplers[row]

    def find(
        self, sampler: Sampler, values: Stacks, pending: Stacks, rules: Rules, count: bool = False
    ) -> Violation | None:
        """The input set with the most serious element that no legal choice explains."""
        rows = rows_with(pending)
        if not rows:
            return None
        affordable = max(1, SCREENING_ELEMENTS // sampler.largest)
        rows, skipped = rows[:affordable], rows[affordable:]
        _, wrong = self.test(sampler, rows, values, take(pending, rows), rules, count=count)
        levels = self.levels(rows, wrong)
        worst = torch.stack([v.reshape(len(rows), -1).amax(1) for v in levels.values()]).amax(0)
        order = [int(n) for n in worst.argsort(descending=True, stable=True) if worst[n]]
        for n in order[:MAX_FILINGS]:
            # Backward formulas can branch on values, so the filing uses this set's own recording.
            own = self.sampler(row := rows[n])
            own_rules = own.lenient(rules) if rules.free_scalars else rules
            sampling, left = self.test(
                own, [row], values, take(wrong, [n]), own_rules, count=count, filing=True
            )
            if rows_with(left):
                return Violation(row, own, sampling, left)
        if count:
            self.skip(pending, skipped)
            self.too_wide += sum(int(w[order[MAX_FILINGS:]].sum()) for w in wrong.values())
        return None

    def skip(self, pending: Stacks, rows: list[int]) -> None:
        self.too_wide += sum(int(where[rows].sum()) for where in pending.values())
        self.blind.update(rows)

    def test(
        self,
        sampler: Sampler,
        rows: list[int],
        values: Stacks,
        pending: Stacks,
        rules: Rules,
        *,
        count: bool = False,
        filing: bool = False,
    ) -> tuple[Sampling, Stacks]:
        """The envelopes of these rows, and which `pending` elements of `values` lie outside."""
        claims = {key: values[key][rows] for key in pending}
        affordable = max(MIN_FILING_SAMPLES, min(self.samples, FILING_ELEMENTS // sampler.largest))
        samples = affordable if filing else SCREENING_SAMPLES
        sampling = sampler.sample([self.sets[r] for r in rows], samples, rules, claims, filing)
        wrong = {}
        for key, envelope in sampling.envelopes.items():
            wrong[key] = pending[key] & ~envelope.admits(claims[key])
            if (
                values is self.compiled
                and (lost := pending[key] & envelope.loses(claims[key])).any()
            ):
                lost &= self.eager[key][rows].isfinite()
                wrong[key] |= lost & self._agrees_with_fp64(sampler, rows, key, self.eager)
            if count:
                self._count(sampler, rows, key, envelope, pending[key] & ~wrong[key])
                if Mask.NO_BOUND in envelope.mask[pending[key]]:
                    self.doubt = f"no error bound for {', '.join(sampling.unbounded)}"
        if count and sampling.settled_tie:
            self.causes.add(Cause.TIE)
        return sampling, wrong

    def levels(self, rows: list[int], wrong: Stacks) -> Stacks:
        return {
            key: evidence.seriousness(self.eager[key][rows], self.compiled[key][rows], where)
            for key, where in wrong.items()
        }

    def _agrees_with_fp64(
        self, sampler: Sampler, rows: list[int], key: Key, side: Stacks
    ) -> Tensor:
        exact = sampler.draw([self.sets[r] for r in rows], range(1), Rules(exact=True), [key])
        return torch.isclose(exact[key][0].double(), side[key][rows].double(), _AGREEMENT, 0, True)

    def _count(
        self, sampler: Sampler, rows: list[int], key: Key, envelope: Envelope, passed: Tensor
    ) -> None:
        reasons = envelope.mask[passed]
        self.causes.add(Cause.BOUNDS if sampler.has_halves else Cause.FORMULA)
        if Mask.UNDEFINED in reasons:
            self.causes.add(Cause.UNDEFINED)
        wide = passed & envelope.wide & (envelope.mask <= Mask.WIDE)
        self.too_wide += int(wide.sum()) + int((reasons == Mask.NO_BOUND).sum())
        if wide.any():
            # A few wide elements are the flips of a `floor` or a comparison, if draws reach them.
            compiled = self.compiled[key][rows]
            are_few = wide.reshape(len(rows), -1).double().mean(1) < 1 / 2
            flips = envelope.holds(compiled) & are_few.view(-1, *[1] * (wide.dim() - 1))
            unseen = wide & ~flips & gross(self.eager[key][rows], compiled)
            if unseen.any():
                unseen &= ~self._agrees_with_fp64(sampler, rows, key, self.compiled)
            self.blind.update(rows[n] for n in rows_with({key: unseen}))
