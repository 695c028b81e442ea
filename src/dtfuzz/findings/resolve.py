"""Turn a hit into reduced cases or, where it is surely a known bug, into a count.

A plain chain is first matched against the triggers of known findings. What is left of it is taken
apart into *leads*, one for each bug in it, and each new lead is reduced. Any other program is
reduced whole, and joins the chains' path if one op is all that is left.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from dtfuzz.findings import naming, signing
from dtfuzz.program.graph import Program
from dtfuzz.reduce.failure import Failure, Reduction, SameBug, failing
from dtfuzz.reduce.isolate import isolate
from dtfuzz.reduce.order import is_plain_chain
from dtfuzz.reduce.reducer import SHORT, reduce
from dtfuzz.reduce.search import Search, about
from dtfuzz.reduce.structure import keeping
from dtfuzz.results import triggers
from dtfuzz.results.finding import Case, Trigger
from dtfuzz.results.outcome import KnownFindings, Resolution
from dtfuzz.results.switch import EAGERS_DRAWS
from dtfuzz.results.target import INDUCTOR, REWRITTEN, TargetName
from dtfuzz.results.verdict import Blame, Judgement, Kind

T = TypeVar("T")
# A candidate is a program for the target, or another back end and a program for that.
Candidate = Program | tuple[str, Program]
Resolving = Search[Candidate, Failure | None, T]
Filed = tuple[Case, tuple[Trigger, ...]]
MAX_BUGS_PER_GRAPH = 3
_ERRORS = (Kind.CRASH, Kind.COMPILE_ERROR)
_PASSES = "it did not fail again"
_INSIDE = "a value inside it is wrong, but none of its results"
_FEW_VALUES = 8
_SMALL = 1024  # elements; a larger case is too dear to take apart
ENOUGH_TRIGGERS = 40  # an error met in so many ways is not reduced to learn yet another


def known_in(target: str, knowledge: KnownFindings, failure: Failure) -> dict[str, str]:
    """The nodes that meet a known finding's trigger, each with that finding's signature."""
    owners, kind = dict(knowledge.triggers), failure.judgement.kind
    assert kind
    signature = signing.error_signature(target, failure.judgement)
    if not is_plain_chain(failure.program):
        # Triggers describe one op's use, and these bugs lie between ops.
        return {failure.culprit.name: signature} if signature in knowledge.signatures else {}
    if kind is Kind.SCALAR_ROUNDING and failure.judgement.is_in_gradient:
        # It is the same finding as in the forward pass, but a worse variant of it.
        owners = {trigger: owner for trigger, owner in owners.items() if trigger.backward}
    found = triggers.suspects(owners, target, kind, failure.program, failure.tensors)
    if signature is None:
        return {name: owners[trigger] for name, trigger in found.items()}
    if signature not in knowledge.signatures:
        return {}
    culprit = failure.culprit.name
    if kind is Kind.SCALAR_ROUNDING:
        return {culprit: signature} if culprit in found else {}
    is_well_known = sum(owner == signature for owner in owners.values()) >= ENOUGH_TRIGGERS
    return dict.fromkeys(found or [culprit] * is_well_known, signature)


def _joined(case: Case, *owners: str) -> Case:
    """File a case under another op's finding.

    It gives up the signatures that it shares, or this op's own bugs would follow it there.
    """
    return replace(case, signatures=(case.signatures[0], *owners))


def _explains(part: Judgement, whole: Judgement) -> bool:
    """Whether an inner op's failure can be the cause of the whole: it is alike, and no slighter."""
    assert part.kind and whole.kind
    is_slighter = part.is_signed_zero and not whole.is_signed_zero
    return part.kind.family is whole.kind.family and not is_slighter


@dataclass
class Resolver:
    """Resolves the hits of one job, so that two hits of one new bug are reduced only once."""

    target: str
    knowledge: KnownFindings
    setup_digest: str | None
    parts_of: Callable[[Program], Sequence[Program]]  # see `Trial.parts`
    _claimed: set[tuple[object, ...]] = field(default_factory=set)

    def resolve(self, hit_id: int, failure: Failure, thorough: bool) -> Resolving[Resolution]:
        """Attribute or reduce one hit. If `thorough`, even a familiar one is reduced."""
        if not is_plain_chain(failure.program):
            return (yield from self._resolve_whole(hit_id, failure, thorough))
        presumed, remainder = yield from self._attribute(failure)
        if remainder is None and not thorough:
            return Resolution(hit_id, attributed=presumed)
        audited = remainder is None
        parts = yield from isolate(remainder or failure, self._same_bug)
        if not parts:
            return Resolution(hit_id, attributed=() if audited else presumed, dropped=_PASSES)
        # An error in code whose result is never used may be optimised away with it.
        leads = [
            part
            for part in parts
            if part.judgement.kind is not Kind.MISSING_ERROR or len(part.program.nodes) == 1
        ]
        attributed, cases = [] if audited else list(presumed), []
        for lead in leads[:MAX_BUGS_PER_GRAPH]:
            known = known_in(self.target, self.knowledge, lead)
            if known and not thorough:
                attributed += list(known.values())[:1]
            elif thorough or self._claim(lead):
                cases += yield from self._cases(lead)
        signatures = {signature for case, _ in cases for signature in case.signatures}
        return Resolution(
            hit_id,
            tuple(cases),
            tuple(attributed),
            audited=audited and bool(cases),
            misattributed=audited and bool(cases) and signatures.isdisjoint(presumed),
            excused=None if leads else "its op raises the error when its result is used",
        )

    def rationed(
        self,
        hit_id: int,
        failure: Failure,
        search: Resolving[Resolution],
        is_spent: Callable[[list[Candidate]], bool],
    ) -> Resolving[Resolution]:
        """Once what `search` has tried `is_spent`, file the shortest failure so far."""
        tried: list[Candidate] = []
        try:
            asked = next(search)
            while not is_spent(tried):
                answers = yield asked
                tried += asked
                for candidate, found in zip(asked, answers, strict=True):
                    is_alike = found and self._same_bug(failure.judgement, found.judgement)
                    if found and is_alike and isinstance(candidate, Program):
                        failure = min(found, failure, key=lambda each: len(each.program.nodes))
                asked = search.send(answers)
        except StopIteration as finished:
            resolution: Resolution = finished.value
            return resolution
        if failure.judgement.is_inside:
            return Resolution(hit_id, dropped=_INSIDE)
        return Resolution(
            hit_id, ((naming.make_case(self.target, failure, self.setup_digest), ()),)
        )

    def _resolve_whole(
        self, hit_id: int, failure: Failure, thorough: bool
    ) -> Resolving[Resolution]:
        signature = signing.error_signature(self.target, failure.judgement)
        if signature and not thorough:
            if signature in self.knowledge.signatures or (signature,) in self._claimed:
                return Resolution(hit_id, attributed=(signature,))
            self._claimed.add((signature,))
        reduced = yield from self._reduced_as_graph(failure)
        if (reduced := reduced or (yield from reduce(failure, self._same_bug))) is None:
            return Resolution(hit_id, dropped=_PASSES)
        if reduced.judgement.is_unseen:
            reduced = (yield from self._with_eagers_draws(reduced)) or reduced
        if reduced.judgement.is_inside:
            return Resolution(hit_id, dropped=_INSIDE)
        # What is left may be an ordinary bug of one op, and must then meet its like.
        if len(reduced.program.nodes) == 1:
            is_chain = is_plain_chain(reduced.program)
            chains = [reduced] if is_chain else (yield from failing(self.parts_of(reduced.program)))
            for chain in (c for c in chains if self._same_bug(reduced.judgement, c.judgement)):
                return (yield from self.resolve(hit_id, chain, thorough))
        case = naming.make_case(self.target, reduced, self.setup_digest)
        return Resolution(hit_id, ((case, ()),))

    def _reduced_as_graph(self, failure: Failure) -> Resolving[Failure | None]:
        """Reduce it with no code generated, if Inductor's last graph has the bug already.

        Eager may refuse that graph where Inductor goes wrong: it checks for overlapping writes, and
        cannot run a lowering. Such an error is followed too, and the target has the last word.
        """
        if TargetName.parse(self.target).real.backend != INDUCTOR:
            return None
        (early,) = yield [(REWRITTEN, failure.program)]
        if not early or not (
            early.judgement.kind in _ERRORS or self._same_bug(failure.judgement, early.judgement)
        ):
            return None
        reduced = yield from about(REWRITTEN, reduce(early, self._same_bug))
        (real,) = (yield [reduced.program]) if reduced else [None]
        return real if real and self._same_bug(failure.judgement, real.judgement) else None

    def _with_eagers_draws(self, failure: Failure) -> Reduction[Failure | None]:
        """If it draws random numbers, its results can be compared only once the draws match."""
        settings = tuple(dict([*failure.program.settings, EAGERS_DRAWS]).items())
        for matched in (yield from failing([replace(failure.program, settings=settings)])):
            found = matched.judgement
            if not found.is_unseen and self._same_bug(failure.judgement, found):
                return (yield from reduce(matched, self._same_bug))
        return None

    def _attribute(self, failure: Failure) -> Reduction[tuple[tuple[str, ...], Failure | None]]:
        """The known findings in a failure, and what still fails once their ops are taken out."""
        known = known_in(self.target, self.knowledge, failure)
        if not known:
            return (), failure
        signatures = tuple(known.values())[-1:]
        if signing.error_signature(self.target, failure.judgement):
            return signatures, None  # the signature itself matches, so no cure needs showing
        others = [node.name for node in failure.program.nodes if node.name not in known]
        left = yield from failing([keeping(others, failure.tensors, failure.program)])
        return ((), left[0]) if left else (signatures, None)

    def _claim(self, lead: Failure) -> bool:
        """Whether it is the first lead of its like in this job, and so the one to reduce."""
        trigger = naming.make_trigger(self.target, lead, lead)
        key = (trigger.kind, trigger.operands, lead.program.ops, lead.program.modes)
        unclaimed = key not in self._claimed
        self._claimed.add(key)
        return unclaimed

    def _cases(self, lead: Failure) -> Reduction[list[Filed]]:
        """The lead's case, after that of the simpler op inside it if that fails by itself."""
        reduced = (yield from reduce(lead, self._same_bug, self._is_known)) or lead
        case, found = self._filed(lead, reduced)
        if signing.error_signature(self.target, reduced.judgement):
            return [(case, found)]
        if (part := (yield from self._failing_part(reduced))) is None:
            return [(case, found)]
        if known := known_in(self.target, self.knowledge, part):
            return [(_joined(case, *known.values()), found)]
        root = self._filed(part, (yield from reduce(part, self._same_bug)) or part)
        return [root, (_joined(case, root[0].signatures[0]), found)]

    def _failing_part(self, whole: Failure) -> Reduction[Failure | None]:
        """An op inside it that fails alone, on the same values and in a way that explains it."""
        program, judgement = whole.program, whole.judgement
        is_small = len(program.nodes) <= SHORT and all(t.numel <= _SMALL for t in program.tensors)
        if judgement.blame is not Blame.COMPILED or not is_small:
            return None
        found = yield from failing(self.parts_of(program))
        return next((part for part in found if _explains(part.judgement, judgement)), None)

    def _is_known(self, failure: Failure) -> bool:
        signatures = naming.make_case(self.target, failure, self.setup_digest).signatures
        # Until it is pinned to one element, a failure's values would make too narrow a trigger.
        is_small = all(len(tensor.values) <= _FEW_VALUES for tensor in failure.program.tensors)
        return is_small and not self.knowledge.signatures.isdisjoint(signatures)

    def _filed(self, lead: Failure, reduced: Failure) -> Filed:
        uses = [reduced] + [lead] * (len(lead.program.nodes) == 1)
        found = dict.fromkeys(naming.make_trigger(self.target, use, reduced) for use in uses)
        return naming.make_case(self.target, reduced, self.setup_digest), tuple(found)

    @property
    def _same_bug(self) -> SameBug:
        return partial(signing.is_same_failure, self.target)
