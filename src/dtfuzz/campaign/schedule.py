"""What to try next: each seed goes to the first source that wants it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from dtfuzz.campaign.corpus import CorpusSource
from dtfuzz.campaign.seed_budget import SEED_SHARE
from dtfuzz.campaign.sources import FileSource, Source
from dtfuzz.generate.request import ProgramRequest, graph_seed
from dtfuzz.program.graph import Program
from dtfuzz.program.scope import Scope, admits
from dtfuzz.results.outcome import GraphResult
from dtfuzz.store.corpus import CAMPAIGN, SEED, CorpusEntry


class Schedule:
    def __init__(self, seed: int, index: int, sources: Sequence[Source]) -> None:
        """The last source must take every seed."""
        self.index = index  # of the next program
        self._seed, self._sources = seed, sources

    def requests(self, count: int) -> tuple[ProgramRequest, ...]:
        seeds = [graph_seed(self._seed, self.index + n) for n in range(count)]
        self.index += count
        return tuple(next(filter(None, (s.request(seed) for s in self._sources))) for seed in seeds)

    def note(self, request: ProgramRequest, result: GraphResult) -> None:
        for source in self._sources:
            source.note(request, result)


def stored_sources(
    entries: Iterable[CorpusEntry], scope: Scope, allows_seeds: Callable[[], bool]
) -> tuple[FileSource, FileSource, CorpusSource]:
    """The user's untried files, the untried seeds, and mutants of all the entries.

    An entry with no id is not in the store, and is only mutated.
    """
    users, seeds, corpus = list[Program](), list[Program](), CorpusSource(scope)
    for entry in entries:
        is_file = entry.origin != CAMPAIGN
        corpus.add_bug(entry.program) if is_file else corpus.offer(entry.program, entry.features)
        if is_file and entry.id and not entry.features and admits(scope, entry.program):
            (seeds if entry.origin.startswith(SEED) else users).append(entry.program)
    return FileSource(users), FileSource(seeds, round(1 / SEED_SHARE), allows_seeds), corpus
