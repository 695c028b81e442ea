"""Keep an error from turning autocast on for the rest of the process.

torch prints a tensor for some error messages, and holds its dispatch state in a local variable
meanwhile. Under autocast the printing itself can fail. The traceback then keeps that variable, and
whenever it is freed the old state comes back, autocast included.
"""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator

import torch

_DEVICES = ("cpu", "cuda")


@contextlib.contextmanager
def autocast_contained() -> Iterator[None]:
    before = [torch.is_autocast_enabled(device) for device in _DEVICES]
    try:
        yield
    except Exception as error:
        traceback.clear_frames(error.__traceback__)
        for device, was_on in zip(_DEVICES, before, strict=True):
            torch.set_autocast_enabled(device, was_on)
        raise
