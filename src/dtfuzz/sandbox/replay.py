"""Replay cases under this interpreter's torch or another's, which needs nothing else."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from dtfuzz.errors import UserError, last_line
from dtfuzz.program.graph import Setting
from dtfuzz.report import reproducer, runner
from dtfuzz.results.finding import Case, Replay, Setup
from dtfuzz.results.target import TargetName

_MACHINE = """\
import torch
name = getattr(torch.get_device_module({0!r}), "get_device_name", lambda: {0!r})
print("\\nmachine:", torch.backends.cpu.get_cpu_capability() if {0!r} == "cpu" else name())
"""
# A log goes into a draft for the public, and this part of a path may hold its user's name.
_INSTALLED_IN = re.compile(r'(?<=File ")[^"\n]*/(site|dist)-packages/')
_RESULTS = {runner.GONE: Replay.PASSES, runner.CANNOT_RUN: Replay.SKIPPED}


def find_python(name: str) -> str:
    """Links are not followed: a virtual environment's python is one."""
    path = os.path.expanduser(name)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise UserError(f"{name!r} is not a Python interpreter: there is no such program")
    return os.path.abspath(found)


class Replayer:
    """One interpreter, started when first needed and kept until a case crashes it or hangs."""

    def __init__(
        self, python: str | None = None, setup: Setup | None = None, timeout: float = runner.TIMEOUT
    ) -> None:
        self._python = sys.executable if python is None else find_python(python)
        self._setup = setup
        self._folder = tempfile.TemporaryDirectory(prefix="dtfuzz-replay-")
        self._files = 0
        self._machines: dict[str, str] = {}
        # A copy, since a script's folder goes on the module path, and this one holds ours.
        copy = self._write(Path(runner.__file__).read_text("utf-8"))
        # After a crash, Python lists the runner's frames, and every module that is loaded.
        self._noise = (f'  File "{copy}"', "Extension modules: ")
        self._runner = runner.Runner(
            self._python,
            str(copy),
            "" if setup is None else str(self._write(setup.source)),
            timeout,
            runner.environ_for(self._python),
        )
        self.output = ""  # what the latest case printed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._runner.close()
        self._folder.cleanup()

    def torch_version(self) -> str:
        """Starts the interpreter. Raises UserError if it has no torch, or the setup file fails."""
        try:
            return self._runner.start()
        except (runner.CannotStart, OSError) as error:
            raise self._unusable(error) from error

    def machine(self, case: Case) -> str:
        """What would run the case here, as an `Environment` names it. Empty if it is absent."""
        device = TargetName.parse(case.target).device_type
        if device not in self._machines:
            named = re.search("^machine: (.*)", self.run(_MACHINE.format(device))[1], re.MULTILINE)
            self._machines[device] = named[1] if named else ""
        return self._machines[device]

    def replay(self, case: Case, settings: Sequence[Setting] = (), attempts: int = 1) -> Replay:
        """A case that passes at first, and fails in one of the further attempts, is flaky."""
        for attempt in range(attempts):
            result, self.output = self.run(reproducer.render(case, settings))
            if result is not Replay.PASSES:
                return Replay.FLAKY if attempt and result is Replay.FAILS else result
        return Replay.PASSES

    def run(self, text: str) -> tuple[Replay, str]:
        """How a script ends, and what it prints."""
        script = self._write(text)
        try:
            code, output = self._runner.run(script)
        except (runner.CannotStart, OSError) as error:
            raise self._unusable(error) from error
        finally:
            script.unlink()
        output = _INSTALLED_IN.sub("", output.replace(str(script), "repro.py"))
        lines = output.splitlines(keepends=True)
        log = "".join(line for line in lines if not line.startswith(self._noise))
        return _RESULTS.get(code, Replay.FAILS), log

    def _write(self, text: str) -> Path:
        self._files += 1
        path = Path(self._folder.name, f"dtfuzz_{self._files}.py")
        try:
            path.write_text(text, "utf-8")
        except OSError as error:
            raise UserError(f"cannot write {path}: {error.strerror}") from error
        return path

    def _unusable(self, error: Exception) -> UserError:
        cause = last_line(str(error)) or "it ended without a word"
        with_setup = f" with --setup {self._setup.name}" if self._setup else ""
        return UserError(f"{self._python} cannot run torch{with_setup}: {cause:.300}")
