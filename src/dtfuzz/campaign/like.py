"""`run --like`: try the pieces of a user's model, shortest first, and then mutants of them.

A short program may be a bug's reproducer, so it also gets *siblings*: the same shape with other
ops, dtypes, views and contexts.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from dtfuzz.campaign.importing import within_limit
from dtfuzz.campaign.sources import Source
from dtfuzz.capture import files
from dtfuzz.errors import UserError
from dtfuzz.generate.request import MAX_SPLICED, ProgramRequest
from dtfuzz.program.graph import Program
from dtfuzz.results.finding import Setup
from dtfuzz.results.outcome import GraphResult
from dtfuzz.sandbox.child import Child, Gone

TIMEOUT = 900.0  # seconds for one file, which runs in eager on one thread
_SUSPECT_CHANCE = 0.1  # of the pieces that hold all the ops of one that has failed
_SIBLING_SHARE = 0.85


def pieces_of(
    path: Path, setup: Setup | None, notice: Callable[[str], None]
) -> tuple[list[Program], list[Program], Setup | None]:
    """The pieces of a file or a folder's files, and those that are a short file's whole program.

    With them comes `setup`, with their custom ops defined too.
    """
    pieces: list[Program] = []
    short: list[Program] = []
    preludes: dict[str, None] = {}
    paths = files.expand([path])
    for file in paths:
        with closing(Child("dtfuzz.generate.blocks.pieces:serve", file.absolute(), setup)) as child:
            try:
                answer = child.receive(TIMEOUT)
            except TimeoutError:
                answer = UserError(f"it ran for over {TIMEOUT:g} s")
            except Gone as gone:
                answer = UserError(f"it ended its process: {gone}")
        if isinstance(answer, UserError):
            if len(paths) == 1:
                raise UserError(f"--like {file}: {answer}")
            answer = [], "", [str(answer)]
        found, prelude, remarks = answer
        kept, large = within_limit(found)
        pieces += kept
        whole = max(found, key=lambda piece: len(piece.nodes), default=None)
        short += [whole] if whole and len(whole.nodes) <= MAX_SPLICED else []
        preludes[prelude] = None
        for remark in (*remarks, *large):
            notice(f"{file}: {remark}")
    if not pieces:
        raise UserError(f"--like {path}: none of its files can be used")
    if text := "\n".join(filter(None, preludes)):
        setup = Setup(setup.name, f"{setup.source}\n{text}\n") if setup else Setup(path.name, text)
    return pieces, short, setup


class LikeSource(Source):
    def __init__(self, pieces: Sequence[Program], reproducers: Sequence[Program] = ()) -> None:
        self._reproducers = reproducers
        self._pieces = sorted(pieces, key=lambda piece: len(piece.nodes))
        self._untried = list(self._pieces)
        self._failed: set[frozenset[str]] = set()  # the ops of each piece that has

    def request(self, seed: int) -> ProgramRequest:
        """Pieces that would most likely show a known failure again mostly wait."""
        draws = random.Random(seed)
        takes_any = draws.random() < _SUSPECT_CHANCE
        for n, piece in enumerate(self._untried):
            if takes_any or self._is_clear(piece):
                return ProgramRequest(seed, self._untried.pop(n), verbatim=True, is_users=True)
        if self._reproducers and draws.random() < _SIBLING_SHARE:
            return ProgramRequest(seed, draws.choice(self._reproducers))
        clear = [] if takes_any else list(filter(self._is_clear, self._pieces))
        # A single op has few mutants.
        weights = [len(piece.nodes) ** 0.5 for piece in clear or self._pieces]
        return ProgramRequest(seed, draws.choices(clear or self._pieces, weights)[0], is_users=True)

    def note(self, request: ProgramRequest, result: GraphResult) -> None:
        if request.verbatim and result.hits:
            self._failed.add(frozenset(result.program.ops))

    def _is_clear(self, piece: Program) -> bool:
        held = set(piece.ops)
        return not any(ops <= held for ops in self._failed)
