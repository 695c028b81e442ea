"""Share the programs among their sources, by what each has lately earned for its CPU time.

Within a source the motifs take turns, since drawing them at random would leave a third untried when
each has had one program on average.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Mapping

from dtfuzz.generate.request import Motif, Source
from dtfuzz.results.outcome import fired

# Of the programs, while all sources earn alike.
SHARES = {
    Source.OPS: 0.34,
    Source.MEMORY: 0.2,
    Source.MODEL: 0.2,
    Source.UNMET_PATTERN: 0.2,
    Source.PATTERN: 0.04,
    Source.SAMPLE: 0.08,
    Source.MUTANT: 0.08,
    Source.SCOUT: 0.08,
}
FINDING_WORTH = 20  # new decisions
MOST_TRIES = 6  # for a pattern to fire: some cannot on this device
# Decisions say nothing of the bugs that only some values show, so no source is ever starved.
_LEAST, _MOST = 0.6, 2.0  # times its share
_LEAST_SCOUTING = 0.1  # but the scout soon runs dry, and its programs are then of little use
_PRIOR_SECONDS = 40.0  # of earning at the common rate, which each source is credited with
_HALF_LIFE = 600.0  # CPU-seconds of fuzzing


class Sources:
    def __init__(self, motifs: Mapping[Motif, float], rng: random.Random) -> None:
        self._random = rng
        self._motifs: dict[Source, dict[Motif, float]] = defaultdict(dict)
        self._turns: dict[Motif, float] = {}  # when each is due, counted in its source's rounds
        for motif, weight in motifs.items():
            self._motifs[motif.source][motif] = weight
            self._turns[motif] = rng.random() / max(weight, 1)
        self._tries: Counter[Motif] = Counter()
        self._earned: dict[Source, float] = defaultdict(float)
        self._spent: dict[Source, float] = defaultdict(float)

    def pay(self, source: Source, worth: float, seconds: float = 0.0) -> None:
        kept = 0.5 ** (seconds / _HALF_LIFE)
        for account in (self._earned, self._spent):
            for each in account:
                account[each] *= kept
        self._earned[source] += worth
        self._spent[source] += seconds

    def note_bug(self, motif: Motif) -> None:
        """A pattern that breaks the compiler never fires, and more tries would show the same."""
        self._motifs[Source.UNMET_PATTERN].pop(motif, None)

    def next(self, plain: Collection[Source], decisions: Container[str]) -> Motif:
        """`plain` are the sources that need no motif and can be used now."""
        unmet = self._motifs[Source.UNMET_PATTERN]
        for motif in list(unmet):
            if fired(motif.name) in decisions or self._tries[motif] >= MOST_TRIES:
                del unmet[motif]
        usable = [source for source in SHARES if source in plain or self._motifs[source]]
        (source,) = self._random.choices(usable, list(map(self.share, usable)))
        if not (motifs := self._motifs[source]):
            return Motif(source)
        motif = min(motifs, key=self._turns.__getitem__)
        self._turns[motif] += 1 if source is Source.UNMET_PATTERN else 1 / motifs[motif]
        self._tries[motif] += 1
        return motif

    def share(self, source: Source) -> float:
        if not (earned := sum(self._earned.values())) or source is Source.UNMET_PATTERN:
            return SHARES[source]
        common = earned / (sum(self._spent.values()) or 1)
        own = self._earned[source] + common * _PRIOR_SECONDS
        relative = own / (self._spent[source] + _PRIOR_SECONDS) / common
        least = _LEAST_SCOUTING if source is Source.SCOUT else _LEAST
        return SHARES[source] * min(max(relative, least), _MOST)
