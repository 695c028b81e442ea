"""Run the command line in this process, through `main`, so that its error handling is in play."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from unittest import mock

import pytest
from typer.main import get_command

from dtfuzz.cli import main

_command = cache(get_command)  # building it is most of a quick command's cost


@dataclass(frozen=True)
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refused(self, cause):
        """Whether it exited 2 with one line that holds `cause`."""
        return self.code == 2 and self.err.count("\n") == 1 and cause in self.err


def dtfuzz(*arguments):
    with (
        mock.patch("sys.argv", ["dtfuzz", *map(str, arguments)]),
        mock.patch("typer.main.get_command", _command),
        mock.patch.dict("os.environ", COLUMNS="80"),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as stop,
    ):
        main()
    return Outcome(stop.value.code, out.getvalue(), err.getvalue())
