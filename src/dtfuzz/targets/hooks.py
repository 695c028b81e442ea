"""Put a function of ours around one of the compiler's."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from unittest.mock import patch

from dtfuzz.targets.base import Function


@contextlib.contextmanager
def around(*hooks: tuple[object, str, Function]) -> Iterator[None]:
    """Each is an owner, the name of its function, and a hook that takes the original first."""

    def hooked(hook: Function, original: Function) -> Function:
        return functools.wraps(original)(lambda *args, **kwargs: hook(original, *args, **kwargs))

    with contextlib.ExitStack() as stack:
        for owner, name, hook in hooks:
            stack.enter_context(patch.object(owner, name, hooked(hook, getattr(owner, name))))
        yield
