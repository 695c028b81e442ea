"""The time that compiling and running may take. It is CPU time, so a busy machine fakes no hang."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator

from dtfuzz.targets.base import TooSlow

# A call takes under a millisecond, or a few seconds if a graph break makes it compile.
HANG_SECONDS = 6
LOWERING_SECONDS = 20  # fifty times what a graph usually takes
IMPATIENT_SECONDS = 4  # a search for the culprit of a hang meets the limit dozens of times
PATIENT_SECONDS = 100  # to confirm a hang: a compilation that ends by then was only slow


class _OutOfTime(BaseException):
    """No `except Exception` in the compiler may swallow it."""


@contextlib.contextmanager
def lowering(*, impatient: bool, confirming: bool) -> Iterator[None]:
    """Raises TooSlow."""

    def interrupt(*_: object) -> None:
        raise _OutOfTime

    seconds = PATIENT_SECONDS if confirming else LOWERING_SECONDS
    signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, IMPATIENT_SECONDS if impatient else seconds)
    # No handler runs while a kernel spins, and lowering runs those that are built at once.
    signal.setitimer(signal.ITIMER_PROF, seconds + HANG_SECONDS)
    try:
        yield
    except _OutOfTime:
        raise TooSlow("the compiler does not finish") from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.setitimer(signal.ITIMER_PROF, 0)
