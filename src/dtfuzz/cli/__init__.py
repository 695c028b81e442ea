"""The command line: a thin front over the library.

Every command's module is imported for `--help`, so none may import torch at its top.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from dtfuzz.cli import (
    check,
    corpus,
    doctor,
    export,
    generate,
    merge,
    ops,
    recheck,
    run,
    serve,
    status,
    sweep,
    triage,
)
from dtfuzz.cli.options import Exit
from dtfuzz.errors import UserError
from dtfuzz.report.text import one_line

app = typer.Typer(
    name="dtfuzz",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(sweep.sweep)
app.command()(check.check)
app.add_typer(triage.app, name="triage")
app.command()(export.export)
app.command()(recheck.recheck)
app.add_typer(corpus.app, name="corpus")
app.command()(merge.merge)
app.command()(generate.generate)
app.command()(ops.ops)
app.command()(status.status)
app.command()(serve.serve)
app.command()(doctor.doctor)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"dtfuzz {version('dtfuzz')}")
        raise typer.Exit


@app.callback()
def _dtfuzz(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find dtype bugs in torch.compile, and follow them from finding to regression test."""


def _at_home(value: object) -> object:
    if isinstance(value, list):
        return list(map(_at_home, value))
    return Path(os.path.expanduser(value)) if isinstance(value, Path) else value


def _expanding_paths(command: Callable[..., Any]) -> Callable[..., Any]:
    """A shell leaves `~` alone in `--db=~/x.db`, in quotes, and in many a configuration file."""

    @functools.wraps(command)
    def run_command(**values: object) -> Any:
        return command(**{name: _at_home(value) for name, value in values.items()})

    return run_command


for _group in (app, triage.app, corpus.app):
    for _entry in (*_group.registered_commands, _group.registered_callback):
        if _entry and _entry.callback:
            _entry.callback = _expanding_paths(_entry.callback)


def main() -> None:
    if hasattr(sys.stdout, "reconfigure"):
        # Stored text may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="dtfuzz")
    except UserError as error:
        print(f"dtfuzz: {one_line(str(error))}", file=sys.stderr)
        sys.exit(Exit.USAGE)
