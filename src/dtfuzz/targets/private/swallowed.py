"""Let optional work fail without failing the verdict, and count each time that it does.

Such work mostly reads the compiler's private state, which changes between versions of torch. The
counts show when a new version has silently switched a check off.
"""

from __future__ import annotations

import contextlib
import os
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

_counts: Counter[str] = Counter()


@contextlib.contextmanager
def if_possible() -> Iterator[None]:
    """Swallow and count an error in the block. `DTFUZZ_DEBUG=1` prints it too."""
    try:
        yield
    except Exception as error:
        # The message is left out: it holds shapes and names, so the causes would be unbounded.
        raiser = traceback.extract_tb(error.__traceback__)[-1]
        _counts[f"{type(error).__name__} in {Path(raiser.filename).name}:{raiser.name}"] += 1
        if os.environ.get("DTFUZZ_DEBUG"):
            traceback.print_exc()


def take_swallowed() -> Counter[str]:
    """Return this process's counts by cause, such as "KeyError in taps.py:read", and clear them."""
    taken = _counts.copy()
    _counts.clear()
    return taken
