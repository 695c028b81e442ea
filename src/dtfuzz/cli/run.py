"""`dtfuzz run`."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dtfuzz import spelling
from dtfuzz.cli import campaign, narrowing, options
from dtfuzz.cli.options import Exit
from dtfuzz.errors import UserError
from dtfuzz.program.scope import ProgramKind, admits, make_scope
from dtfuzz.report.text import counted, notice
from dtfuzz.sandbox.protocol import WorkerConfig

if TYPE_CHECKING:
    from dtfuzz.campaign.progress import Progress, RunOptions

SWEEP_SHARE = 2 / 3  # of the CPU time, until the sweep is done


def run(
    time: campaign.Time = None,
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
            "--like",
            metavar="PATH",
            help="Fuzz the pieces of this file's model, or the siblings of its bug.",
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
    no_sweep: Annotated[
        bool, typer.Option("--no-sweep", help="Search only, and leave the sweep out.")
    ] = False,
    no_seeds: Annotated[
        bool, typer.Option("--no-seeds", help="No seeds, nor files from `corpus add`.")
    ] = False,
    no_reduce: campaign.NoReduce = False,
    scratch: campaign.Scratch = None,
    ray: campaign.Ray = None,
    fail_on_new: campaign.FailOnNew = False,
    baseline: Annotated[
        str | None,
        typer.Option(
            "--baseline",
            metavar="BACKEND|EXE|no-setup",
            help="New then means: does not reproduce under this Dynamo back end or interpreter, "
            "or without --setup.",
        ),
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> None:
    """Fuzz until a limit or a signal, resuming the store if it exists."""
    from dtfuzz.campaign.coordinator import Coordinator
    from dtfuzz.campaign.progress import RunOptions, SweepOptions
    from dtfuzz.campaign.seeds import load_seeds
    from dtfuzz.cli.screen import Screen
    from dtfuzz.coverage.aim import read_aim
    from dtfuzz.recheck.gate import Gate, still_open
    from dtfuzz.store.writer import CampaignWriter

    if baseline and no_reduce:
        raise UserError("--baseline replays reduced cases, so it cannot go with --no-reduce")
    if aim and like:
        raise UserError("--aim and --like each choose the programs, so only one can be given")
    if aim and blind:
        raise UserError("--aim steers by feedback, so it cannot go with --blind")
    scope = make_scope(ops, skip_ops, dtypes, modes, programs)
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
        baseline=baseline if aim else None,
        bitwise=campaign.promises_bits(settings),
    )
    sweeps = not (no_sweep or blind or programs or like or aim) and graphs is None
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
        sweep=SweepOptions(bitwise=config.bitwise, share=SWEEP_SHARE) if sweeps else None,
    )
    if like:
        config, plan = _like(like, config, plan)
    base = Gate(baseline, config, has_setup=bool(setup)) if baseline else None
    with CampaignWriter(db) as writer, Screen(plan) as screen:
        pool = campaign.pool(config, workers, ray)
        progress = campaign.run_until_stopped(Coordinator(plan, writer, pool, screen, load_seeds))
        ranked = writer.ranked(progress.new)
    new, unchecked = progress.new, _unchecked(plan, progress)
    if progress.dropped and (fail_on_new or baseline):
        unchecked.append(f"{counted(progress.dropped, 'hit')} given up")
    if progress.aim and not progress.aim.reached:
        unchecked.append(f"--aim {aim}")
    elif progress.aim and config.aim and config.aim.hunks and (fail_on_new or baseline):
        unchecked += progress.aim.unreached
    screen.summarise(progress, ranked)
    failing = still_open(db, progress.targets)
    inherited: list[str] = []
    if base:
        new, inherited, unknown = base.compare(db, failing, screen.cases)
        failing, unchecked = new, unchecked + unknown
        screen.notice(f"{counted(len(new), 'finding')} new against {baseline}: {' '.join(new)}")
        screen.notice(f"{len(inherited)} that the baseline has too: {' '.join(inherited)}")
    is_red = campaign.fails_gate(fail_on_new, failing, screen.notice)
    if unchecked:
        screen.notice(f"nothing was checked for {', '.join(unchecked)}")
    if json:
        lists = {"new": new, "open": failing, "on_baseline": inherited, "unchecked": unchecked}
        options.print_json(_summary(plan, progress) | lists)
    raise typer.Exit(Exit.BUG if is_red else Exit.UNCHECKED if unchecked else Exit.DONE)


def _like(path: Path, config: WorkerConfig, plan: RunOptions) -> tuple[WorkerConfig, RunOptions]:
    from dtfuzz.campaign.like import pieces_of

    pieces, short, setup = pieces_of(path, config.setup, notice)
    scope = replace(plan.scope, kinds=tuple(ProgramKind))
    admitted = tuple(piece for piece in pieces if admits(scope, piece))
    if not admitted or ProgramKind.BLOCKS not in plan.scope.kinds:
        raise UserError(
            f"--programs, --ops, --dtypes and --modes leave none of the {len(pieces)} pieces of "
            f"{path}, which count as `blocks` programs"
        )
    ops = {op for piece in admitted for op in piece.ops}
    notice(f"{path}: {counted(len(admitted), 'piece')}, with {counted(len(ops), 'distinct op')}")
    reproducers = tuple(program for program in short if program in admitted)
    attribute = plan.attribute and not reproducers  # each sibling is to be listed
    plan = replace(plan, like=admitted, reproducers=reproducers, attribute=attribute)
    return replace(config, setup=setup), plan


def _unchecked(plan: RunOptions, progress: Progress) -> list[str]:
    if plan.graphs == 0:
        return []
    targets = [name for name in progress.targets or ("any target",) if not progress.judged[name]]
    return targets or [op for op in plan.scope.required if op not in progress.ops]


def _summary(plan: RunOptions, progress: Progress) -> dict[str, object]:
    return campaign.summary(progress) | {
        "graphs": progress.graphs,
        "input_sets": progress.input_sets,
        "coverage": {"code": 0, "kernel": 0, "cells": 0, "decisions": 0} | progress.coverage,
        "aim": progress.aim
        and {"reached": progress.aim.reached, "unreached": progress.aim.unreached},
        "seed": plan.seed,
        "elements": progress.elements,
        "too_wide": progress.too_wide,
    }
