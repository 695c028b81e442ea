"""Where a campaign's programs come from.

A source turns a seed into a request for one program, which a worker then builds. Those here and
`corpus.py` serve every default run; `like.py` and `aim.py` hold their siblings.
"""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Mapping

from dtfuzz.generate.request import PLAIN_MOTIFS, Motif, MotifKind, ProgramRequest
from dtfuzz.program.graph import Program
from dtfuzz.program.scope import Scope
from dtfuzz.results.outcome import GraphResult, fired

SHARES = {
    MotifKind.OPS: 0.34,
    MotifKind.MEMORY: 0.22,
    MotifKind.MODEL: 0.12,
    MotifKind.UNMET_PATTERN: 0.16,
    MotifKind.PATTERN: 0.12,
    MotifKind.SAMPLE: 0.08,
}
MOST_TRIES = 6  # for a pattern to fire: some cannot on this device


class Source(ABC):
    @abstractmethod
    def request(self, seed: int) -> ProgramRequest | None:
        """What to try with this seed. None leaves the turn to the next source."""

    def note(self, request: ProgramRequest, result: GraphResult) -> None:  # noqa: B027
        """Learn what came of a request, whichever source made it."""


class FileSource(Source):
    """Case files that this build has not run yet, each as it is, on every `period`th turn."""

    def __init__(
        self,
        programs: Iterable[Program],
        period: int = 1,
        is_allowed: Callable[[], bool] = lambda: True,
    ) -> None:
        self._untried = deque(programs)
        self._period, self._is_allowed = period, is_allowed
        self._turns = 0  # since the last file

    def request(self, seed: int) -> ProgramRequest | None:
        self._turns += 1
        if not self._untried or self._turns < self._period or not self._is_allowed():
            return None
        self._turns = 0
        return ProgramRequest(seed, self._untried.popleft(), verbatim=True)


class BlindSource(Source):
    """New programs that depend on their seeds alone."""

    def request(self, seed: int) -> ProgramRequest:
        return ProgramRequest(seed)


class RandomSource(Source):
    """New programs of each kind, in fixed shares.

    The blocks, patterns and samples of a kind take turns: drawn at random, a third would be
    untried when each has had one program on average. `decisions` are those made so far.
    """

    def __init__(
        self, scope: Scope, motifs: Mapping[Motif, float], decisions: Container[str], seed: int
    ) -> None:
        self._random, self._decisions = random.Random(seed), decisions
        self._plain = [kind for kind, drawn in PLAIN_MOTIFS.items() if drawn in scope.kinds]
        self._motifs: dict[MotifKind, dict[Motif, float]] = defaultdict(dict)
        self._turns: dict[Motif, float] = {}  # when each is due, counted in its kind's rounds
        for motif, weight in motifs.items():
            self._motifs[motif.kind][motif] = weight
            self._turns[motif] = self._random.random() / max(weight, 1)
        self._tries: Counter[Motif] = Counter()

    def request(self, seed: int) -> ProgramRequest:
        unmet = self._motifs[MotifKind.UNMET_PATTERN]
        for motif in list(unmet):
            if fired(motif.name) in self._decisions or self._tries[motif] >= MOST_TRIES:
                del unmet[motif]
        usable = [kind for kind in SHARES if kind in self._plain or self._motifs[kind]]
        (kind,) = self._random.choices(usable, [SHARES[kind] for kind in usable])
        if not (motifs := self._motifs[kind]):
            return ProgramRequest(seed, motif=Motif(kind))
        motif = min(motifs, key=self._turns.__getitem__)
        self._turns[motif] += 1 if kind is MotifKind.UNMET_PATTERN else 1 / motifs[motif]
        self._tries[motif] += 1
        return ProgramRequest(seed, motif=motif)

    def note(self, request: ProgramRequest, result: GraphResult) -> None:
        """A pattern that breaks the compiler never fires, and more tries would show the same."""
        if request.motif and result.hits:
            self._motifs[MotifKind.UNMET_PATTERN].pop(request.motif, None)
