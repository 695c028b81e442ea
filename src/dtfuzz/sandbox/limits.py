"""The time that compiling and running may take. It is CPU time, so a busy machine fakes no hang."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator

from dtfuzz.findings.outcome import Patience
from dtfuzz.results.verdict import COMPILER_HANGS
from dtfuzz.targets.base import TooSlow

# A call takes under a millisecond, or a few seconds if a graph break makes it compile.
HANG_SECONDS = 6
# A graph usually takes under half a second.
LOWERING_SECONDS = {Patience.SHORT: 4, Patience.USUAL: 20, Patience.LONG: 200}


class _OutOfTime(BaseException):
    """No `except Exception` in the compiler may swallow it."""


@contextlib.contextmanager
def lowering(patience: Patience) -> Iterator[None]:
    """Raises TooSlow."""

    def interrupt(*_: object) -> None:
        raise _OutOfTime

    seconds = LOWERING_SECONDS[patience]
    signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    # No handler runs while a kernel spins, and lowering runs those that are built at once.
    signal.setitimer(
        signal.ITIMER_PROF, max(seconds, LOWERING_SECONDS[Patience.USUAL]) + HANG_SECONDS
    )
    try:
        yield
    except _OutOfTime:
        raise TooSlow(COMPILER_HANGS) from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.setitimer(signal.ITIMER_PROF, 0)
