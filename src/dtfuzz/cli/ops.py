"""`dtfuzz ops`."""

from __future__ import annotations

import textwrap
from typing import Annotated

import typer

from dtfuzz import spelling
from dtfuzz.cli import options
from dtfuzz.ops import CATALOGUE, FAMILIES, spec
from dtfuzz.program.names import resolve

_WIDTH = 80
_HOLES = {
    spec.Lead: "x",
    spec.Other: "y",
    spec.Num: "number",
    spec.Dim: "dim",
    spec.AnyDType: "dtype",
}


def ops(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Ops or families to show in full."),
    ] = None,
    json: options.Json = False,
) -> None:
    """List the operator catalogue: the names that --ops and --skip-ops take."""
    chosen = [CATALOGUE[name] for name in resolve(spelling.words(names) or FAMILIES)]
    if json:
        options.print_json(
            [{"name": op.name, "family": op.family, "call": _call(op)} for op in chosen]
        )
    elif names:
        width = max(len(op.name) for op in chosen)
        print("\n".join(f"{op.name:<{width}}  {_call(op)}" for op in chosen))
    else:
        for family, members in FAMILIES.items():
            listed = textwrap.fill(
                " ".join(members), _WIDTH, initial_indent="  ", subsequent_indent="  "
            )
            print(f"{family} ({len(members)})\n{listed}")


def _call(op: spec.Op) -> str:
    return op.template.format(*(_HOLES.get(type(slot), "...") for slot in op.slots))
