"""Run reproducers one after another in a child process, so that torch starts only once.

This file is also that child, under whichever interpreter is asked for, and the top of an
exported pytest suite. So it imports nothing from dtfuzz and keeps to Python 3.10.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pkgutil
import re
import signal
import subprocess
import sys
import tempfile
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from unittest.mock import patch

GONE, PRESENT, CANNOT_RUN = 0, 1, 125  # as `git bisect run` reads them
TIMEOUT = 300  # seconds; a first compile on a cold, busy machine can take over a minute
_LOG_BYTES = 8000  # enough for a traceback
_ASSIGNMENT = re.compile(r"^(torch(?:\.\w+)+)\.(\w+) = ", re.MULTILINE)
# A reproducer has a kernel or two: a pool of compile workers would only cost its start-up.
_SETTINGS = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}


class CannotStart(Exception):
    """The child could not import torch, or the setup file failed."""


def environ_for(python: str) -> dict[str, str]:
    """Our own module paths would put our torch in place of another interpreter's."""
    ours = () if python == sys.executable else ("PYTHONPATH", "PYTHONHOME")
    return {name: value for name, value in os.environ.items() if name not in ours}


class Runner:
    """A crash or a hang costs one script: the next gets a new child."""

    def __init__(
        self,
        python: str = sys.executable,
        program: str = __file__,
        setup: str = "",
        timeout: float = TIMEOUT,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        self._command = [python, "-u", program, str(timeout), setup]
        self._environ = {**environ, **_SETTINGS}
        self._child: subprocess.Popen[str] | None = None
        self._resources = contextlib.ExitStack()
        self._version = ""

    def start(self) -> str:
        """Returns torch's version."""
        if self._child is None:
            self._log = self._resources.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            self._child = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=self._environ,
                encoding="utf-8",
                errors="surrogateescape",
                start_new_session=True,
            )
            self._version = self._ask("version")
            if not self._version:
                self._child.wait()  # the traceback comes after the pipe has closed
                output = self._output()
                self.close()
                raise CannotStart(output)
        return self._version

    def run(self, script: Path) -> tuple[int, str]:
        """The code that `python script` would exit with, and what it printed."""
        was_used = self._child is not None
        self.start()
        assert self._child is not None
        answer = self._ask(str(script))
        if answer:
            return int(answer), self._output()
        status, output = self._child.wait(), self._output()
        self.close()
        if status == -signal.SIGKILL:
            return CANNOT_RUN, f"{output}\nkilled from outside, perhaps for lack of memory"
        if status < 0 and was_used:
            return self.run(script)  # an earlier script's kernel may have spoilt the process
        return PRESENT, output

    def close(self) -> None:
        if self._child is not None:
            # The whole group, so that no C++ compiler is left running.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.communicate()
            self._child = None
        self._resources.close()

    def _ask(self, request: str) -> str:
        """Empty if the child has died."""
        assert self._child and self._child.stdin and self._child.stdout
        with contextlib.suppress(BrokenPipeError):
            print(request, file=self._child.stdin, flush=True)
        for line in self._child.stdout:
            # Whatever else is there was printed while the interpreter started.
            _, is_answer, answer = line.partition("answer: ")
            if is_answer:
                return str(answer).strip()
        return ""

    def _output(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_BYTES))
        output = self._log.read().decode(errors="replace")
        self._log.seek(0)  # the child writes at this same offset
        self._log.truncate()
        return output


def _load(path: str, name: str = "") -> types.ModuleType:
    module = types.ModuleType(name or f"dtfuzz_script_{len(sys.modules)}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    exec(compile(Path(path).read_text("utf-8"), path, "exec", dont_inherit=True), vars(module))
    return module


@contextlib.contextmanager
def _keeping_settings(path: str) -> Iterator[None]:
    """What one script sets must not reach the next."""
    import torch

    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        for name, key in _ASSIGNMENT.findall(Path(path).read_text("utf-8")):
            owner = pkgutil.resolve_name(name)
            stack.callback(setattr, owner, key, getattr(owner, key))
        yield


@contextlib.contextmanager
def _without_old_graphs(path: str) -> Iterator[None]:
    """They would hide a patched compiler. A script whose bug needs the caches gets empty ones."""
    import torch._functorch.config
    import torch._inductor.config

    is_needed = "fx_graph_cache" in Path(path).read_text("utf-8")
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, {"TORCHINDUCTOR_CACHE_DIR": folder} if is_needed else {}),
        torch._inductor.config.patch(fx_graph_cache=is_needed),
        torch._functorch.config.patch(enable_autograd_cache=is_needed),
    ):
        yield


def _run_script(path: str) -> int:
    import torch

    torch.compiler.reset()
    try:
        with _keeping_settings(path), _without_old_graphs(path):
            vars(_load(path)).get("main", lambda: None)()  # a draft's script has none
    except SystemExit as stop:
        return stop.code if stop.code in (GONE, CANNOT_RUN) else PRESENT
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(error.with_traceback(frames))
        if torch.cuda.is_initialized() or torch.xpu.is_initialized():
            os._exit(PRESENT)  # the error may have poisoned the device's context
        return PRESENT
    return GONE


def serve() -> None:
    timeout, setup = float(sys.argv[1]), sys.argv[2]
    with os.fdopen(os.dup(0), encoding="utf-8") as requests, os.fdopen(os.dup(1), "w") as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        faulthandler.enable()
        # This watchdog is a C thread, so it also ends a kernel that spins while holding the GIL.
        faulthandler.dump_traceback_later(max(timeout, TIMEOUT), exit=True)
        import torch

        if setup:
            _load(setup, "dtfuzz_setup")
        for number, request in enumerate(requests):
            faulthandler.dump_traceback_later(timeout, exit=True)
            answer = _run_script(request.rstrip("\n")) if number else torch.__version__
            faulthandler.cancel_dump_traceback_later()
            print("answer:", answer, file=answers, flush=True)


if __name__ == "__main__":
    serve()
