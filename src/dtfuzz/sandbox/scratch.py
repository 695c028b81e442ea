"""Folders for compile caches. Each lasts as long as one sandbox, which bounds its size."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import tempfile
from pathlib import Path

from filelock import FileLock, Timeout

from dtfuzz.errors import UserError

MIN_FREE_BYTES = 256 * 2**20  # g++ reports a full disk in ways that look like compile errors
_PREFIX = "dtfuzz-sandbox-"
_TOKEN = "in-use"  # a file; Inductor would make the folder itself again


class Folder:
    """Locked while in use, so that a later run can tell which folders a killed one left behind."""

    def __init__(self, scratch: str | None) -> None:
        root = Path(scratch or Path(tempfile.gettempdir(), f"dtfuzz-{os.getuid()}"))
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if scratch is None and root.stat().st_uid != os.getuid():
                raise UserError(f"{root} belongs to another user; pass --scratch")
            for left in filter(Path.is_dir, root.glob(f"{_PREFIX}*")):
                with contextlib.suppress(Timeout, OSError):
                    _remove(str(left), _locked(str(left)))
            self.path = str(root.resolve() / f"{_PREFIX}{secrets.token_hex(6)}")
            self._lock = _locked(self.path)  # first, or a sweep could meet the folder unlocked
            os.mkdir(self.path, 0o700)
            Path(self.path, _TOKEN).touch()
        except OSError as error:
            raise UserError(f"cannot use the scratch folder {root}: {error.strerror}") from error

    def is_whole(self) -> bool:
        return Path(self.path, _TOKEN).exists()

    def require_space(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if shutil.disk_usage(self.path).free < MIN_FREE_BYTES:
                raise UserError(
                    f"the disk under {self.path} is full; free some space or pass --scratch"
                )

    def remove(self) -> None:
        _remove(self.path, self._lock)


def _locked(folder: str) -> FileLock:
    lock = FileLock(f"{folder}.lock", thread_local=False)
    lock.acquire(blocking=False)
    return lock


def _remove(folder: str, lock: FileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    Path(lock.lock_file).unlink(missing_ok=True)
    lock.release()
