"""Shrink a failing program to the simplest one that shows the same bug.

The idea is that of Hypothesis's shrinker. One sort key (`order.sort_key`) says which of two
programs is simpler. A *pass* proposes edits of one kind, such as dropping a statement. A candidate
replaces the current program if its key is lower and it shows the same bug. Keys only fall, so the
loop ends, and a program that is already minimal gets no candidates at all.

    guess, to make later candidates cheap
    repeat until a step changes nothing:
        shorten:   drop statements and outputs
        simplify:  plainer ops, settings, dtypes, shapes and values

A pass need not be careful. An edit that changes nothing or raises the key is never compiled, and
the sandbox refuses a program that eager refuses or that has no single right answer.

Unlike a test of Hypothesis's, a candidate costs a compilation, while a batch shares one C++ build.
So all the edits of a pass are tried in one batch, and then together those that kept the bug.

To teach the reducer something new, write a function from a `Failure` to edits, add it to a table
below, and see that `sort_key` ranks its results lower.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from dtfuzz.program import edit
from dtfuzz.program.graph import Program
from dtfuzz.program.validate import is_valid
from dtfuzz.reduce import data, simplify, structure
from dtfuzz.reduce.failure import Failure, Reduction, SameBug, tidied
from dtfuzz.reduce.order import is_plain_chain, sort_key
from dtfuzz.reduce.simplify import Edit
from dtfuzz.results.triggers import plain_op
from dtfuzz.results.verdict import Kind, Method

SHORT = 4  # statements
_MAX_ROUNDS = 3  # the third seldom finds anything
_UNTIL_DONE = 24  # repeats of a pass: enough to halve any size down to 2
_PARTS = 4  # to split into at first; halves of a tangled program hardly ever fail alone
_RETRIED_STATEMENTS = 3  # a program this short is cheap enough to try a futile edit again


class Cost(Enum):
    """What a pass costs, which decides when it is left out."""

    GUESS = auto()  # a few candidates that gain much: it always runs
    SEARCH = auto()  # many compilations: not for a hang, nor for a bug that is known already
    VALUES = auto()  # only new inputs for compiled code: not for a hang


@dataclass(frozen=True)
class Pass:
    propose: Callable[[Failure], Iterable[Edit]]
    applies: Callable[[Failure], bool] = lambda _: True
    cost: Cost = Cost.SEARCH
    repeats: int = 1  # at most, while it helps
    retries: bool = False  # it runs again if edits that each keep the bug lose it together
    all_at_once: bool = False  # its edits nearly always keep the bug, so one candidate tries all
    remembers: bool = False  # an edit of the ops that has lost the bug is not tried again


def _is_chain(failure: Failure) -> bool:
    return is_plain_chain(failure.program)


def _is_short_chain(failure: Failure) -> bool:
    return _is_chain(failure) and len(failure.program.nodes) <= SHORT


def _is_no_chain(failure: Failure) -> bool:
    return not _is_chain(failure)


def _takes_stand_ins(failure: Failure) -> bool:
    """Plain ops give two hits one signature. An error has its own, and a model needs its ops."""
    is_error = failure.judgement.kind is Kind.COMPILE_ERROR
    is_model = (
        failure.judgement.method is not Method.EQUALITY and len(failure.program.nodes) > SHORT
    )
    return _is_no_chain(failure) and not is_error and not is_model


_GUESSES = (
    *(Pass(partial(structure.around, radius), cost=Cost.GUESS) for radius in (0, 2, 5)),
    Pass(structure.beginnings, cost=Cost.GUESS, repeats=_UNTIL_DONE),
    Pass(simplify.savings, _is_no_chain, Cost.GUESS),
    Pass(data.whole_numbers, _is_no_chain, Cost.GUESS),
)
_SHORTEN = (
    Pass(structure.statements, repeats=_UNTIL_DONE, remembers=True),
    Pass(structure.bypasses, repeats=_UNTIL_DONE, remembers=True),
)
_SIMPLIFY = (
    Pass(structure.folded_constants, _is_chain, Cost.GUESS),
    Pass(structure.chain_stand_ins, _is_short_chain, Cost.GUESS),
    Pass(data.canonical_guesses, _is_chain, Cost.GUESS),
    # Several settings may each do the harm, so that any one can go but not all.
    Pass(partial(simplify.settings, _PARTS), repeats=_UNTIL_DONE),
    Pass(partial(simplify.settings, None), repeats=_UNTIL_DONE),
    Pass(simplify.circumstances, retries=True),
    Pass(structure.memory_stand_ins, _takes_stand_ins, remembers=True),
    Pass(data.pinned_shapes, _is_short_chain),
    Pass(data.windows, _is_short_chain, repeats=3),
    Pass(data.plainer_values, _is_short_chain, Cost.VALUES, retries=True),
    Pass(data.tiny_sizes, _is_no_chain, all_at_once=True),
    Pass(data.halved_sizes, _is_no_chain, repeats=_UNTIL_DONE),
)
# Last, because with listed values a program may be a plain chain, and would start all over.
_FINISH = (Pass(data.listed_values, _is_no_chain, Cost.VALUES, all_at_once=True),)


def reduce(
    failure: Failure, same_bug: SameBug, is_known: Callable[[Failure], bool] = lambda _: False
) -> Reduction[Failure | None]:
    """Return the simplest failure that shows the same bug, or None if it does not fail again.

    The work is cut short once `is_known` recognises the failure.
    """
    reducer = _Reducer(failure, same_bug, is_known)
    if not (yield from reducer.start()):
        return None
    for _ in range(_MAX_ROUNDS):
        if not ((yield from reducer.run(_SIMPLIFY)) and (yield from reducer.run(_SHORTEN))):
            break
    yield from reducer.run(_FINISH)
    return reducer.current


def shorten(failure: Failure, same_bug: SameBug) -> Reduction[Failure | None]:
    """The first half of `reduce`: drop statements, and leave the rest of them as they are."""
    reducer = _Reducer(failure, same_bug, lambda _: False)
    return reducer.current if (yield from reducer.start()) else None


_OpChange = tuple[frozenset[object], frozenset[object]]
_Kept = list[tuple[list[Edit], Failure]]  # groups of edits that keep the bug, with their failures


@dataclass
class _Reducer:
    current: Failure
    same_bug: SameBug
    is_known: Callable[[Failure], bool]
    futile: defaultdict[Pass, set[_OpChange]] = field(default_factory=lambda: defaultdict(set))

    def start(self) -> Reduction[bool]:
        """Guess, then shorten from coarse to fine. Returns whether the program still fails."""
        if not (yield from self.run(_GUESSES)):
            # If the bug has gone, every candidate would be compiled in vain.
            (again,) = yield [self.current.program]
            if again is None:
                return False
            self.current = again
        size = math.ceil(len(self.current.program.nodes) / _PARTS)
        while size > 1:
            yield from self.run([Pass(partial(structure.chunks, size), cost=Cost.GUESS)])
            size = min(size // 2, math.ceil(len(self.current.program.nodes) / _PARTS))
        yield from self.run(_SHORTEN)
        return True

    def run(self, passes: Sequence[Pass]) -> Reduction[bool]:
        """Run the passes in order. Returns whether any of them helped."""
        start = self.current
        for one in passes:
            for _ in range(one.repeats):
                before = self.current
                if one.applies(before) and self._is_worth(one.cost):
                    yield from self._run_once(one)
                if self.current is before:
                    break
        return self.current is not start

    def _is_worth(self, cost: Cost) -> bool:
        if cost is Cost.GUESS:
            return True
        if self.current.judgement.kind is Kind.TIMEOUT:
            return False  # each candidate would cost a time limit
        return cost is Cost.VALUES or not self.is_known(self.current)

    def _run_once(self, one: Pass) -> Reduction[None]:
        program, edits = self.current.program, list(one.propose(self.current))
        if one.all_at_once and (kept := (yield from self._try([edits]))):
            self.current = kept[0][1]
            return
        changes = {change: _op_change(program, change) for change in edits if one.remembers}
        if one.remembers and len(program.nodes) > _RETRIED_STATEMENTS:
            edits = [change for change in edits if changes[change] not in self.futile[one]]
        kept = yield from self._try([[change] for change in edits])
        good = [change for (change,), _ in kept]
        if one.remembers:
            self.futile[one] |= {changes[c] for c in edits} - {changes[c] for c in good}
        together = (yield from self._try([good])) if len(good) > 1 else kept
        clashed = len(good) > 1 and not together
        if clashed:  # each keeps the bug and all together lose it, so fewer are tried
            counts = sorted({2, max(2, len(good) // 2)})
            together = yield from self._try([good[:count] for count in counts])
        self.current = min((f for _, f in kept + together), key=_key, default=self.current)
        if clashed and one.retries:
            yield from self._run_once(one)

    def _try(self, groups: list[list[Edit]]) -> Reduction[_Kept]:
        """Try one candidate for each group of edits. The simplest that keep the bug come first."""
        start, bar = self.current.program, _key(self.current)
        made = ((group, edit.prune(simplify.combined(start, group))) for group in groups)
        # Edits that are each sound can clash, and the store takes only valid programs.
        usable = [(g, p) for g, p in made if p != start and is_valid(p) and sort_key(p) < bar]
        if is_plain_chain(
            start
        ):  # with no output it would be no chain, and lose its canonical form
            usable = [(group, program) for group, program in usable if program.outputs]
        outcomes = (yield [tidied(program) for _, program in usable]) if usable else []
        kept = [(g, f) for (g, _), f in zip(usable, outcomes, strict=True) if f and self._keeps(f)]
        return sorted(kept, key=lambda item: _key(item[1]))

    def _keeps(self, candidate: Failure) -> bool:
        """Whether it shows the same bug, and shows it no less clearly."""
        old, new = self.current.judgement, candidate.judgement
        assert old.kind and new.kind
        if not self.same_bug(old, new) or new.is_unseen > old.is_unseen:
            return False  # a wrong value that has reached a result must stay in one
        # A reader can turn a slight error into a gross one, and is still no part of the bug.
        ops = [list(map(plain_op, f.program.nodes)) for f in (self.current, candidate)]
        by_seriousness = list(Kind)
        return ops[0] != ops[1] or by_seriousness.index(new.kind) <= by_seriousness.index(old.kind)


def _key(failure: Failure) -> tuple[float, ...]:
    return sort_key(failure.program)


def _op_change(program: Program, change: Edit) -> _OpChange:
    """The ops that an edit removes and adds. Unlike names, they stay put as a program shrinks."""

    def ops(p: Program) -> Counter[object]:
        makers = {name: node.op for node in p.nodes for name in node.results}
        return Counter([*p.ops, *(("returns", makers.get(name)) for name in p.outputs)])

    before, after = ops(program), ops(edit.prune(change(program)))
    return frozenset((before - after).items()), frozenset((after - before).items())
