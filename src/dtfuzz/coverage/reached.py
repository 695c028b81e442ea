"""What a build's programs have reached so far."""

from __future__ import annotations

from dtfuzz.results.outcome import Features


class Coverage:
    def __init__(self, known: dict[str, set[str]]) -> None:
        self.known = known  # by signal

    def add(self, features: Features) -> dict[str, set[str]]:
        """Count one program. Returns its new features, by signal."""
        new = {signal: set(getattr(features, signal) - old) for signal, old in self.known.items()}
        for signal, names in new.items():
            self.known[signal] |= names
        return new
