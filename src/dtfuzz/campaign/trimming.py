"""Choose the corpus entries that add nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from dtfuzz.store.corpus import CAMPAIGN, CorpusEntry


def redundant(entries: Sequence[CorpusEntry]) -> list[CorpusEntry]:
    """Campaign entries that can all go without the corpus losing a feature, longest first."""
    holders = Counter(feature for entry in entries for feature in entry.features)
    dropped = []
    for entry in sorted(
        entries, key=lambda entry: (-len(entry.program.nodes), len(entry.features))
    ):
        if entry.origin == CAMPAIGN and all(holders[feature] > 1 for feature in entry.features):
            holders.subtract(entry.features)
            dropped.append(entry)
    return dropped
