"""Keep an error from turning autocast on for the rest of the process.

torch prints a tensor for some error messages, and holds its dispatch state in a local variable
meanwhile. Under autocast the printing itself can fail. The traceback then keeps that variable, and
whenever it is freed the old state comes back, autocast included.
"""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator

from dtfuzz.targets.private import dispatch


@contextlib.contextmanager
def autocast_contained() -> Iterator[None]:
    # No public call restores the whole state. Dynamo puts this guard around each compilation.
    with dispatch.preserve_dispatch_keys():
        try:
            yield
        except Exception as error:
            link: BaseException | None = error
            while link is not None:
                traceback.clear_frames(link.__traceback__)
                link = link.__context__
            raise
