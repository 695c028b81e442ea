"""Open a store, and turn every way that SQLite can fail into a message."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from dtfuzz.errors import UserError
from dtfuzz.store import schema
from dtfuzz.store.records import Damaged

BUSY_SECONDS = 20.0  # far longer than any transaction of ours
MAX_WAL_BYTES = 2**24  # what the log is cut back to, after a slow reader has let it grow
# WAL needs memory shared by every process that has the file open, which these cannot promise.
_NETWORK_FILE_SYSTEMS = (
    *("nfs", "cifs", "smb", "afs", "afp", "webdav", "9p", "virtiofs", "vboxsf", "fuse", "macfuse"),
    *("lustre", "gpfs", "beegfs", "ceph", "glusterfs", "panfs", "wekafs", "pvfs", "gfs2", "ocfs2"),
)
_KEPT = "what was committed is kept"
_PROBLEMS = {
    sqlite3.SQLITE_BUSY: "is locked by another process; try again when that has finished",
    sqlite3.SQLITE_FULL: f"cannot grow because the disk is full; {_KEPT}",
    sqlite3.SQLITE_IOERR: f"met an I/O error (is the disk full, or a quota reached?); {_KEPT}",
    sqlite3.SQLITE_CORRUPT: "is corrupt; the sqlite3 shell's `.recover` may salvage it",
    sqlite3.SQLITE_NOTADB: "is not a dtfuzz store: it is not an SQLite database",
    sqlite3.SQLITE_READONLY: "cannot be written: it, its -shm file or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; check its and its folder's permissions",
}
_PRIMARY_CODE = 0xFF  # the rest of an extended result code gives detail
_LOG_HEADER_BYTES = 32  # they change whenever SQLite starts to overwrite a write-ahead log


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        problem = _PROBLEMS.get(_code(error), f"is damaged: {error!s:.200}")
        raise UserError(f"the store {path} {problem}") from error
    except Damaged as error:
        raise UserError(f"the store {path} is damaged: {error}") from error


def is_out_of_room(error: sqlite3.Error) -> bool:
    return _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """A read-only snapshot. Keep it short: on a network file system it holds the writer up."""
    require_store(path)
    with explained(path), _opened_to_read(path) as connection:
        version = _version(connection, path)
        if version == 0:
            raise UserError(f"the store {path} is empty; `dtfuzz run` fills it")
        if version == 1:  # reading changes no store, which may be read-only or in use by 0.2
            connection.execute("PRAGMA temp_store = MEMORY")
            connection.execute(f"CREATE TEMP TABLE {schema.CELLS}")
        connection.execute("PRAGMA query_only = ON")
        connection.execute("BEGIN")
        _check_tables(connection)
        yield connection


@contextmanager
def editing(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction on an existing store. It needs no campaign lock."""
    require_store(path)
    with closing(open_for_writing(path)) as db, transaction(db, path):
        yield db


@contextmanager
def transaction(db: sqlite3.Connection, path: Path) -> Iterator[None]:
    """All or nothing. Inside another transaction, it is part of that one."""
    with explained(path):
        if db.in_transaction:
            yield
            return
        # A deferred transaction that reads first fails at once, without waiting, if a mark lands.
        db.execute("BEGIN IMMEDIATE")
        try:
            yield
            db.commit()
        except BaseException:
            db.rollback()
            raise


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Creates or migrates the store. A file that is not ours is refused untouched."""
    with explained(path):
        connection = _connect(path, "mode=rwc")
        try:
            version = _version(connection, path)
            _choose_journal(connection, path)
            if version < len(schema.MIGRATIONS):
                _migrate(connection, path)
            _check_tables(connection)
        except BaseException:
            connection.close()
            raise
    return connection


def temporary() -> sqlite3.Connection:
    """An empty database in a file that SQLite deletes, even if this process is killed."""
    return _connect_to("")


def require_store(path: Path) -> None:
    if not os.path.exists(path):
        raise UserError(f"there is no store at {path}; `dtfuzz run` makes one, --db names another")
    if not os.path.isfile(path):
        raise UserError(f"the store {path} is not a regular file")


def require_ours(path: Path) -> None:
    """If something is there, it must be a store that this release can write to."""
    if os.path.exists(path):
        require_store(path)
        with explained(path), _opened_to_read(path) as connection:
            if _version(connection, path):
                _check_tables(connection)
        if not os.access(path, os.W_OK):
            raise UserError(f"the store {path} {_PROBLEMS[sqlite3.SQLITE_READONLY]}")


def on_network(path: Path) -> bool:
    import psutil

    real = path.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    # Of two mounts at one place, the later hides the earlier.
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype.lower().startswith(_NETWORK_FILE_SYSTEMS)


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    return _connect_to(f"{path.resolve().as_uri()}?{mode}")


def _connect_to(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None)
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.execute("PRAGMA trusted_schema = OFF")
    return connection


@contextmanager
def _opened_to_read(path: Path) -> Iterator[sqlite3.Connection]:
    """Under SQLite's locks where they hold. Elsewhere, a read that a write overlapped is refused.

    With a write-ahead log, the locks are in shared memory. A network does not share that. A reader
    that may not write cannot make its file, or makes a read-only one that then stops every writer.
    """
    real = path.resolve()
    log = Path(f"{real}-wal")
    is_writable = os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)
    shares_memory = is_writable or (log.exists() and os.path.exists(f"{real}-shm"))
    with ExitStack() as stack:
        if (shares_memory and not on_network(real)) or not _uses_log(real):
            # With mode=ro, SQLite could neither roll back after a killed writer nor remove its log.
            yield stack.enter_context(closing(_connect(real, "mode=rw")))
        elif log.exists():
            with _as_files(path), _unchanged(path, log):
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy.db")
                shutil.copyfile(real, copy)
                shutil.copyfile(log, f"{copy}-wal")
            yield stack.enter_context(closing(_connect(copy, "mode=rw")))
        else:
            with _unchanged(path):
                yield stack.enter_context(closing(_connect(real, "immutable=1")))


def _uses_log(path: Path) -> bool:
    """Without locks, SQLite refuses to open such a store, and makes no file beside it.

    To read the header with `open` would drop the locks of this process's other connections.
    """
    with closing(_connect(path, "mode=ro&nolock=1")) as connection:
        try:
            connection.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return _code(error) == sqlite3.SQLITE_CANTOPEN
    return False


@contextmanager
def _unchanged(path: Path, log: Path | None = None) -> Iterator[None]:
    """The log may grow meanwhile, since SQLite ignores a commit that was copied in part."""

    def stamp() -> tuple[object, ...]:
        # NFS refreshes what it knows of a file when that is opened.
        with _as_files(path), path.open("rb") as file, open(log or os.devnull, "rb") as head:
            status = os.fstat(file.fileno())
            return status.st_ino, status.st_size, status.st_mtime_ns, head.read(_LOG_HEADER_BYTES)

    before = stamp()
    try:
        yield
    finally:
        if stamp() != before:
            raise UserError(f"the store {path} changed while it was being read; try again")


@contextmanager
def _as_files(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"the store {path} cannot be read: {error}") from error


def _version(connection: sqlite3.Connection, path: Path) -> int:
    """The number of migrations applied; 0 for an empty file."""
    application, version, objects = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or objects):
        return 0
    if application != schema.APPLICATION_ID or version < 1:
        raise UserError(f"{path} is not a dtfuzz store: it is another program's SQLite database")
    if version > len(schema.MIGRATIONS):
        raise UserError(
            f"the store {path} was written by a newer dtfuzz (schema {version}; this one knows "
            f"up to {len(schema.MIGRATIONS)}); upgrade dtfuzz"
        )
    if connection.execute("SELECT 1 FROM sqlite_master WHERE type = 'trigger'").fetchone():
        raise Damaged("it holds an SQL trigger, which dtfuzz never makes and will not run")
    return int(version)


def _check_tables(connection: sqlite3.Connection) -> None:
    """A view or a virtual table in a table's place would run a stranger's SQL."""
    rows = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    present = {name for (name,) in rows} | ({"cells"} if version == 1 else set())
    if missing := schema.TABLES - present:
        raise Damaged(f"it lacks the table {min(missing)}")


def _choose_journal(connection: sqlite3.Connection, path: Path) -> None:
    wanted = "DELETE" if on_network(path) else "WAL"
    (mode,) = connection.execute(f"PRAGMA journal_mode = {wanted}").fetchone()
    # With a log, NORMAL survives any crash of ours, and a power cut costs only the last commits.
    connection.execute(f"PRAGMA synchronous = {'NORMAL' if mode == 'wal' else 'FULL'}")
    connection.execute(f"PRAGMA journal_size_limit = {MAX_WAL_BYTES}")


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    with transaction(db, path):
        # Asked again under the write lock, since another process may have got there first.
        for migration in schema.MIGRATIONS[_version(db, path) :]:
            for statement in migration.split(";"):  # `executescript` would commit first
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(schema.MIGRATIONS)}")
