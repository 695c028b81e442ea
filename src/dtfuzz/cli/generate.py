"""`dtfuzz generate`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from dtfuzz.cli import narrowing, options
from dtfuzz.errors import UserError
from dtfuzz.program.scope import make_scope


def generate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the case files go.")],
    count: Annotated[int, typer.Option("--count", min=1, metavar="N", help="How many graphs.")],
    seed: narrowing.Seed = None,
    ops: narrowing.Ops = None,
    skip_ops: narrowing.SkipOps = None,
    dtypes: narrowing.DTypes = None,
    modes: narrowing.Modes = None,
    programs: narrowing.Programs = None,
    json: options.Json = False,
) -> None:
    """Write as case files the graphs that `run --blind --no-seeds` would try."""
    scope = make_scope(ops, skip_ops, dtypes, modes, programs)
    chosen = narrowing.seed_or_drawn(seed)

    from dtfuzz.generate.orders import blind_case
    from dtfuzz.program.source import case_file

    written = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for index in range(count):
            if program := blind_case(chosen, index, scope):
                path = folder / f"graph_{chosen}_{index:05}.py"
                path.write_text(case_file(program), "utf-8")
                written.append(str(path))
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}") from error
    print(f"wrote {len(written)} of {count} graphs to {folder}, seed {chosen}", file=sys.stderr)
    if json:
        options.print_json({"seed": chosen, "files": written})
    if not written:
        raise typer.Exit(options.Exit.UNCHECKED)
