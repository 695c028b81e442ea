"""Child processes that may crash or hang, and that never outlive their parent.

They are forked from one template process that has imported torch and done nothing else with it,
so each starts clean in milliseconds and the parent need not import torch at all.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import resource
import signal
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from importlib import import_module
from typing import Any

import multiprocess.util
import psutil

CONTEXT = multiprocess.get_context("forkserver")
CONTEXT.set_forkserver_preload(["dtfuzz.targets.template"])
# What a kernel dies of. Any other signal came from outside, and says nothing about torch.
FAULTS = frozenset({signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT, signal.SIGILL, signal.SIGBUS})
POLL_SECONDS = 0.5
START_TIMEOUT = 300.0  # importing torch from a cold network file system
_EXIT_WAIT = 5  # seconds for a process that has closed its pipe to be reaped
_STACK_WORDS = 2**17  # CPython rounds the frame's block up to twice this, and the rest is free
_MAX_SOCKET_FOLDER = 70  # bytes: a socket's path has 104 on macOS, and multiprocess adds 32
_starting = threading.Lock()


class Gone(Exception):
    """The child has ended. `code` is its exit status, or minus the signal that killed it."""

    def __init__(self, code: int) -> None:
        super().__init__(describe_exit(code))
        self.code = code


class Stopped(Exception):
    """The supervisor was told to stop, and the job in hand is given up."""


class Child:
    def __init__(self, entry: str, *args: Any) -> None:
        """Call `entry`, written "module:function", with a connection to this object and `args`."""
        with _starting:
            _make_room_for_the_socket()
            self._connection, theirs = CONTEXT.Pipe()
            watched, self._lifeline = CONTEXT.Pipe(duplex=False)
            self._process = CONTEXT.Process(target=_main, args=(entry, theirs, watched, args))
            self._process.start()
        theirs.close()
        watched.close()
        self.pid: int = self._process.pid

    def send(self, message: object) -> None:
        try:
            # A failed `send` keeps a view of a BytesIO in its traceback, and the garbage collector
            # of early Python 3.12 releases crashes on that.
            self._connection.send_bytes(pickle.dumps(message))
        except OSError:
            raise self._gone() from None

    def receive(self, timeout: float) -> Any:
        """The next message. Raises TimeoutError, or Gone."""
        try:
            if self._connection.poll(timeout):
                return self._connection.recv()
        except (EOFError, OSError):
            raise self._gone() from None
        if not self._process.is_alive() and not self._connection.poll():
            raise self._gone()  # a process that it started still holds the pipe open
        raise TimeoutError

    def memory(self) -> int:
        """Resident bytes, less the libraries' own pages, which all processes share."""
        with contextlib.suppress(psutil.Error):
            memory = psutil.Process(self.pid).memory_info()
            return memory.rss - getattr(memory, "shared", 0)
        return 0

    def kill(self) -> None:
        """End the child and all that it has started. Safe to call from any thread."""
        if not self._lifeline.closed:
            for send in (os.killpg, os.kill):  # it may not have made its group yet
                with contextlib.suppress(OSError):
                    send(self.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.join(_EXIT_WAIT)
        self._lifeline.close()
        self._connection.close()

    def _gone(self) -> Gone:
        self._process.join(_EXIT_WAIT)
        code = self._process.exitcode
        return Gone(-signal.SIGKILL if code is None else code)


class Supervisor:
    """Starts children, waits for their messages, and ends them all when it is told to stop."""

    def __init__(self) -> None:
        self._children: weakref.WeakSet[Child] = weakref.WeakSet()
        self._lock = threading.RLock()  # a signal handler may call `stop`
        self._stopped = False

    def start(self, entry: str, *args: Any) -> Child:
        """A new `Child`, which the caller must close. Raises Stopped."""
        if self._stopped:
            raise Stopped
        child = Child(entry, *args)
        with self._lock:
            self._children.add(child)
            if self._stopped:
                child.kill()
        return child

    def receive(self, child: Child, is_overdue: Callable[[], bool]) -> Any:
        """The child's next message. `is_overdue` is asked after each `POLL_SECONDS` of silence.

        Raises TimeoutError if it says so, Gone if the child ends, and Stopped after `stop`.
        """
        while not self._stopped:
            try:
                return child.receive(POLL_SECONDS)
            except TimeoutError:
                if is_overdue():
                    raise
            except Gone:
                if not self._stopped:
                    raise
        raise Stopped

    def stop(self) -> None:
        """Safe to call from any thread."""
        with self._lock:
            self._stopped = True
            for child in self._children:
                child.kill()


def is_fault(code: int) -> bool:
    """Whether a child that ended so died of its own code, and not of a signal from outside."""
    return -code in FAULTS


def _make_room_for_the_socket() -> None:
    """Keep the template's socket out of a TMPDIR whose path is too long for a socket."""
    usual = tempfile.gettempdir()
    if len(os.fsencode(usual)) > _MAX_SOCKET_FOLDER:
        tempfile.tempdir = "/tmp"
        try:
            multiprocess.util.get_temp_dir()  # made once, and private to this user
        finally:
            tempfile.tempdir = usual


def describe_exit(code: int) -> str:
    return (
        signal.Signals(-code).name
        if -code in signal.Signals.__members__.values()
        else f"exit {code}"
    )


def _main(entry: str, connection: Any, lifeline: Any, args: tuple[Any, ...]) -> None:
    # A group of its own keeps Ctrl-C away, and lets one signal end its compilers too.
    os.setpgid(0, 0)
    die_when_closed(lifeline.fileno())
    if lifeline.poll():
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if not os.environ.get("DTFUZZ_DEBUG"):
        # The parent's stdout may be a JSON document, and its stderr a status screen.
        silence = os.open(os.devnull, os.O_WRONLY)
        for stream in (1, 2):
            os.dup2(silence, stream)
    else:
        os.dup2(2, 1)
    module, _, name = entry.partition(":")
    function: Callable[..., None] = getattr(import_module(module), name)
    with_deep_stack(function, connection, *args)
    sys.stdout.flush()


def die_when_closed(pipe: int) -> None:
    """End this process group when the pipe closes, as it does however the parent dies.

    No Python thread would do: the process may be stuck in C++.
    """
    if sys.platform == "linux":
        signal.signal(signal.SIGIO, signal.SIG_DFL)
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    else:  # macOS and the BSDs discard SIGIO
        script = ["sh", "-c", "read line; kill -s KILL 0"]
        os.posix_spawn("/bin/sh", script, {}, file_actions=[(os.POSIX_SPAWN_DUP2, pipe, 0)])


def with_deep_stack(function: Callable[..., None], *args: Any) -> None:
    """Call `function` under one huge frame, which saves a tenth of the CPU time of lowering.

    CPython keeps frames in small blocks, and maps one afresh for each call that starts a block.
    Compiling a graph would do so thousands of times.
    """

    def call() -> None:
        function(*args)

    call.__code__ = call.__code__.replace(co_stacksize=_STACK_WORDS)
    call()
