"""Turn case files into programs. The files run in a child process; this one needs no torch."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from dtfuzz.program.graph import Program, Tensor
from dtfuzz.sandbox.child import START_TIMEOUT, Child, Gone

DEFAULT_TIMEOUT = 60.0  # seconds for one file, which only runs in eager
# In all the inputs of a corpus entry. A worker holds them many times over, also in fp64.
MAX_ELEMENTS = 2**24


@dataclass(frozen=True)
class Imported:
    path: Path
    program: Program | None = None
    report: str | None = None  # the upstream issue that the docstring names
    error: str | None = None  # why there is no program


def size_objection(program: Program) -> str | None:
    """Why a program is too large for the corpus, if it is."""
    tensors = [item for call in program.calls for item in call if isinstance(item, Tensor)]
    elements = sum(tensor.numel for tensor in tensors if tensor.alias_of is None)
    if elements > MAX_ELEMENTS:
        return f"its inputs hold {elements:,} elements, over the limit of {MAX_ELEMENTS:,}"
    return None


def within_limit(pieces: Sequence[Program]) -> tuple[list[Program], list[str]]:
    """The pieces of a model that are small enough to fuzz, and a remark on any others."""
    kept = [piece for piece in pieces if not size_objection(piece)]
    remark = f"{len(pieces) - len(kept)} of its pieces are left out: over {MAX_ELEMENTS:,} elements"
    return kept, [remark] if len(kept) < len(pieces) else []


def seed_files() -> list[Path]:
    package = Path(__file__).parents[1]
    shipped, checkout = package / "seeds", package.parents[1] / "seeds"
    return sorted((shipped if shipped.is_dir() else checkout).glob("*.py"))


def import_cases(paths: Sequence[Path], timeout: float = DEFAULT_TIMEOUT) -> list[Imported]:
    """At least one entry for each path, in order: a suite or a script may give several."""
    imported: list[Imported] = []
    waiting = list(reversed(paths))
    while waiting:
        with closing(Child("dtfuzz.capture.convert:serve")) as child:
            try:
                child.receive(START_TIMEOUT)
                while waiting:
                    child.send(waiting[-1].absolute())
                    found = child.receive(timeout)
                    path = waiting.pop()
                    imported += (Imported(path, *fields) for fields in found)
            except TimeoutError:
                imported.append(Imported(waiting.pop(), error=f"it ran for over {timeout:g} s"))
            except Gone as gone:
                imported.append(Imported(waiting.pop(), error=f"it ended its process: {gone}"))
    return imported
