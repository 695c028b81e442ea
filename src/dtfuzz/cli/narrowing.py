"""The flags that narrow the search, shared by `run` and `generate`."""

from __future__ import annotations

import secrets
from typing import Annotated

import typer

_SEED_BITS = 32
Ops = Annotated[
    list[str] | None,
    typer.Option("--ops", metavar="A,B", help="Ops or families; each graph holds at least one."),
]
SkipOps = Annotated[
    list[str] | None,
    typer.Option("--skip-ops", metavar="A,B", help="Ops or families to leave out."),
]
DTypes = Annotated[
    list[str] | None,
    typer.Option("--dtypes", metavar="A,B", help="Dtypes of the inputs, such as bf16,fp16,int64."),
]
Modes = Annotated[
    list[str] | None,
    typer.Option(
        "--modes", metavar="A,B", help="Of forward, backward, dynamic, autocast, emulate-casts."
    ),
]
Programs = Annotated[
    list[str] | None,
    typer.Option("--programs", metavar="A,B", help="Of ops, memory, blocks. Default: all."),
]
Seed = Annotated[
    int | None, typer.Option("--seed", metavar="N", help="Default: one is drawn, and shown.")
]


def seed_or_drawn(seed: int | None) -> int:
    return secrets.randbits(_SEED_BITS) if seed is None else seed
