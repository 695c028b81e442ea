"""Folders for compile caches. Each lasts as long as one sandbox, which bounds its size."""

from __future__ import annotations

import contextlib
import fcntl
import getpass
import os
import shutil
import tempfile
import time
from pathlib import Path

from dtfuzz.errors import UserError

MIN_FREE_BYTES = 256 * 2**20  # g++ reports a full disk in ways that look like compile errors
_PREFIX = "dtfuzz-sandbox-"
_GRACE_SECONDS = 60  # a folder this new may not have been locked yet


class Folder:
    """Locked while in use, so that a later run can tell which folders a killed one left behind."""

    def __init__(self, scratch: str | None) -> None:
        root = Path(scratch or Path(tempfile.gettempdir(), f"dtfuzz-{_user()}"))
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if scratch is None and root.stat().st_uid != os.getuid():
                raise UserError(f"{root} belongs to another user; pass --scratch")
            _sweep(root)
            self.path = tempfile.mkdtemp(prefix=_PREFIX, dir=root.resolve())
            self._lock = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise UserError(f"cannot use the scratch folder {root}: {error.strerror}") from error
        with contextlib.suppress(OSError):  # some network file systems have no such locks
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def require_space(self) -> None:
        if shutil.disk_usage(self.path).free < MIN_FREE_BYTES:
            raise UserError(
                f"the disk under {self.path} is full; free some space or pass --scratch"
            )

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return str(os.getuid())


def _sweep(root: Path) -> None:
    for folder in root.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            handle = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if any(folder.iterdir()) or time.time() - folder.stat().st_mtime > _GRACE_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)
            finally:
                os.close(handle)
