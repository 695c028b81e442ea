"""`dtfuzz run`."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dtfuzz import spelling
from dtfuzz.cli import narrowing, options
from dtfuzz.cli.options import Exit
from dtfuzz.errors import UserError
from dtfuzz.program.scope import admits
from dtfuzz.report.text import counted, one_line
from dtfuzz.sandbox.protocol import WorkerConfig

if TYPE_CHECKING:
    from dtfuzz.campaign.progress import Progress, RunOptions
    from dtfuzz.workers.pool import Pool


def run(
    time: Annotated[
        str | None, typer.Option("--time", metavar="T", help="Stop after this long, such as 10m.")
    ] = None,
    graphs: Annotated[
        int | None,
        typer.Option(
            "--graphs", min=0, metavar="N", help="Stop after N graphs and their reduction."
        ),
    ] = None,
    workers: options.Workers = None,
    target: options.Targets = None,
    seed: narrowing.Seed = None,
    ops: narrowing.Ops = None,
    skip_ops: narrowing.SkipOps = None,
    dtypes: narrowing.DTypes = None,
    modes: narrowing.Modes = None,
    programs: narrowing.Programs = None,
    like: Annotated[
        Path | None,
        typer.Option(
            "--like", metavar="PATH", help="Fuzz the pieces of this script's or case file's model."
        ),
    ] = None,
    inductor: options.InductorSettings = None,
    default_settings: Annotated[
        bool, typer.Option("--default-settings", help="Draw no compiler settings.")
    ] = False,
    setup: options.SetupFile = None,
    aim: Annotated[
        str | None,
        typer.Option(
            "--aim",
            metavar="WHAT",
            help="Steer towards a diff against torch, a Python file, or a dotted name.",
        ),
    ] = None,
    blind: Annotated[bool, typer.Option("--blind", help="No feedback and no mutation.")] = False,
    no_seeds: Annotated[
        bool, typer.Option("--no-seeds", help="No seeds, nor files from `corpus add`.")
    ] = False,
    no_reduce: Annotated[
        bool, typer.Option("--no-reduce", help="Leave divergences for a later run to reduce.")
    ] = False,
    scratch: Annotated[
        Path | None, typer.Option("--scratch", metavar="DIR", help="Where compile caches go.")
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option("--ray", metavar="ADDRESS", help="Run workers on this Ray cluster."),
    ] = None,
    fail_on_new: Annotated[
        bool, typer.Option("--fail-on-new", help="Exit 1 if there is a new finding.")
    ] = False,
    baseline: Annotated[
        str | None,
        typer.Option(
            "--baseline",
            metavar="EXE|no-setup",
            help="New then means: does not reproduce under this interpreter, or without --setup.",
        ),
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> None:
    """Fuzz until a limit or a signal, resuming the store if it exists."""
    from dtfuzz.campaign.coordinator import Coordinator
    from dtfuzz.campaign.progress import RunOptions
    from dtfuzz.campaign.seeds import load_seeds
    from dtfuzz.cli.screen import Screen
    from dtfuzz.coverage.aim import read_aim
    from dtfuzz.recheck.baseline import compare, open_baseline
    from dtfuzz.store.writer import CampaignWriter

    if baseline and no_reduce:
        raise UserError("--baseline replays reduced cases, so it cannot go with --no-reduce")
    if aim and like:
        raise UserError("--aim and --like each choose the programs, so only one can be given")
    if aim and blind:
        raise UserError("--aim steers by feedback, so it cannot go with --blind")
    scope = narrowing.scope_from(ops, skip_ops, dtypes, modes, programs)
    settings = options.parse_settings(inductor)
    scope = replace(scope, settings=settings, draws_settings=not default_settings)
    config = WorkerConfig(
        tuple(target or ()),
        scope,
        str(scratch) if scratch else None,
        options.read_setup(setup) if setup else None,
        settings,
        blind=blind,
        aim=read_aim(aim) if aim else None,
    )
    plan = RunOptions(
        narrowing.seed_or_drawn(seed),
        scope,
        spelling.duration(time) if time else None,
        graphs,
        blind,
        reduce=not no_reduce,
        use_seeds=not (no_seeds or like),
        attribute=baseline is None,
        arguments={"argv": sys.argv[1:]},
    )
    if like and baseline == "no-setup" and not setup:
        raise UserError("--baseline no-setup compares with --setup, so it needs one")
    if like:
        config, plan = _like(like, config, plan)
    replayer = open_baseline(baseline, config) if baseline else None
    with CampaignWriter(db) as writer, Screen(plan) as screen:
        coordinator = Coordinator(plan, writer, _pool(config, workers, ray), screen, load_seeds)
        with _stopping_on_signals(coordinator.stop):
            progress = coordinator.run()
        ranked = writer.ranked(progress.new)
    new, unchecked = progress.new, _unchecked(plan, progress)
    if progress.aim and not progress.aim.reached:
        unchecked.append(f"--aim {aim}")
    if replayer:
        with replayer:
            comparison = compare(replayer, config, screen.cases)
        new, unchecked = comparison.regressions, unchecked + comparison.unchecked
        screen.notice(
            f"{len(new)} of {len(screen.cases)} findings pass on the baseline: {' '.join(new)}"
        )
    screen.summarise(progress, ranked)
    if unchecked:
        screen.notice(f"nothing was checked for {', '.join(unchecked)}")
    if json:
        options.print_json(_summary(plan, progress) | {"new": new, "unchecked": unchecked})
    raise typer.Exit(
        Exit.BUG if fail_on_new and new else Exit.UNCHECKED if unchecked else Exit.DONE
    )


def _like(path: Path, config: WorkerConfig, plan: RunOptions) -> tuple[WorkerConfig, RunOptions]:
    from dtfuzz.campaign.like import pieces_of

    def notice(message: str) -> None:
        print(one_line(message), file=sys.stderr)

    pieces, setup = pieces_of(path, config.setup, notice)
    if not (admitted := tuple(piece for piece in pieces if admits(plan.scope, piece))):
        raise UserError(
            f"--programs, --ops, --dtypes and --modes leave none of the {len(pieces)} pieces of "
            f"{path}, which count as `blocks` programs"
        )
    ops = {op for piece in admitted for op in piece.ops}
    notice(f"{path}: {counted(len(admitted), 'piece')}, with {counted(len(ops), 'distinct op')}")
    return replace(config, setup=setup), replace(plan, like=admitted)


def _pool(config: WorkerConfig, workers: int | None, ray: str | None) -> Pool:
    from dtfuzz.workers.allotment import default_workers
    from dtfuzz.workers.pool import LocalPool

    if ray is None:
        return LocalPool(config, workers or default_workers(config.targets))
    if find_spec("ray") is None:
        raise UserError("--ray needs Ray: in dtfuzz's folder, pip install '.[ray]'")
    from dtfuzz.workers.ray_pool import RayPool

    return RayPool(config, ray, workers)


@contextlib.contextmanager
def _stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    signals = [
        s
        for s in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if s is not signal.SIGHUP or signal.getsignal(s) != signal.SIG_IGN
    ]
    before = {number: signal.signal(number, lambda *_: stop()) for number in signals}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _unchecked(plan: RunOptions, progress: Progress) -> list[str]:
    if plan.graphs == 0:
        return []
    targets = [name for name in progress.targets or ("any target",) if not progress.judged[name]]
    return targets or [op for op in plan.scope.required if op not in progress.ops]


def _summary(plan: RunOptions, progress: Progress) -> dict[str, object]:
    return {
        "graphs": progress.graphs,
        "input_sets": progress.input_sets,
        "findings": len(progress.hit),
        "coverage": {"code": 0, "kernel": 0, "cells": 0, "decisions": 0} | progress.coverage,
        "known": progress.known,
        "backlog": progress.backlog,
        "dropped": progress.dropped,
        "aim": progress.aim
        and {"reached": progress.aim.reached, "unreached": progress.aim.unreached},
        "seed": plan.seed,
        "elements": progress.elements,
        "too_wide": progress.too_wide,
        "cpu_seconds": {phase: round(seconds, 2) for phase, seconds in progress.cpu.items()},
    }
