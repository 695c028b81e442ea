"""The lock that allows one campaign per store. The system frees it when its process dies."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dtfuzz.errors import UserError
from dtfuzz.store.connection import require_ours


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    import filelock  # it imports asyncio, which `--help` should not wait for

    require_ours(path)  # first, so that no lock file is left beside a file that is refused
    try:
        real = path.resolve()
        if not real.parent.is_dir():
            raise UserError(f"cannot make the store {path}: there is no folder {path.parent}")
        lock = filelock.FileLock(f"{real}.lock", thread_local=False)
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(
            f"the store {path} is in use by another dtfuzz process; stop that, or use another "
            "--db and `dtfuzz merge` later"
        ) from error
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"cannot lock the store {path}: {cause}") from error
    try:
        yield
    finally:
        lock.release()
