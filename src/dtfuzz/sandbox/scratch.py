"""Folders for compile caches. Each lasts as long as one sandbox, which bounds its size."""

from __future__ import annotations

import contextlib
import fcntl
import getpass
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dtfuzz.errors import UserError

MIN_FREE_BYTES = 256 * 2**20  # g++ reports a full disk in ways that look like compile errors
_PREFIX = "dtfuzz-sandbox-"


class Folder:
    """Locked while in use, so that a later run can tell which folders a killed one left behind."""

    def __init__(self, scratch: str | None) -> None:
        root = Path(scratch or Path(tempfile.gettempdir(), f"dtfuzz-{_user()}"))
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if scratch is None and root.stat().st_uid != os.getuid():
                raise UserError(f"{root} belongs to another user; pass --scratch")
            with _alone_in(root):
                _sweep(root)
                self.path = tempfile.mkdtemp(prefix=_PREFIX, dir=root.resolve())
                self._lock = _locked(self.path, fcntl.LOCK_SH)
        except OSError as error:
            raise UserError(f"cannot use the scratch folder {root}: {error.strerror}") from error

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


def _locked(folder: str | Path, kind: int) -> int:
    handle = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):  # some network file systems have no such locks
        fcntl.flock(handle, kind)
    return handle


@contextlib.contextmanager
def _alone_in(root: Path) -> Iterator[None]:
    """Keeps a sweep from meeting a folder that has been made and not yet locked."""
    handle = _locked(root, fcntl.LOCK_EX)
    try:
        yield
    finally:
        os.close(handle)


def _sweep(root: Path) -> None:
    for folder in root.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            handle = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder, ignore_errors=True)
            finally:
                os.close(handle)
