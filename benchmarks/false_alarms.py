"""Judge generated programs against a correct compiler: each bug is a false alarm.

The correct compilers are the tests' own. With --target a real one is judged instead: it has real
bugs, so read the case files that are written.
"""

import argparse
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import torch

from dtfuzz.generate.orders import blind_case
from dtfuzz.generate.request import ProgramRequest, graph_seed
from dtfuzz.generate.sweep import listing
from dtfuzz.inputs import runnable
from dtfuzz.oracle.method import choose_method
from dtfuzz.oracle.runs import run_sets
from dtfuzz.program.graph import GradMode
from dtfuzz.program.scope import make_scope
from dtfuzz.program.source import case_file
from dtfuzz.results.cell import Table
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Judgement, Kind, unjudged
from dtfuzz.sandbox.evaluate import Build, Conditions, evaluate
from dtfuzz.sandbox.member import Member
from dtfuzz.sandbox.prepare import on_values
from dtfuzz.targets.base import Lowered
from dtfuzz.workers.jobs import FuzzJob

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import BATCH, cpu_seconds, worker
from benchmarks.figures import report
from tests.oracle.correct_compiler import Widening, judge_graph
from tests.oracle.reordering_compiler import judge_program

COUNTS = {"ops": 1100, "memory": 5000, "blocks": 2000, "cells": None}
STAND_IN = SimpleNamespace(
    name=TargetName.parse("cpu"), patches_compiler=False, device="cpu", keeps_layouts=True
)


def judge_widened(program):
    """The program's own function, run with widened intermediates, stands for the compiled one."""
    if program.grad_mode is GradMode.INFERENCE:  # a real compiler takes composite ops apart there
        program = replace(program, grad_mode=GradMode.NO_GRAD)
    program = replace(program, emulate_casts=False)
    build = Build(Lowered((), lambda: runnable.load(program, "cpu")), choose_method(program))
    conditions = Conditions(around_compiled=lambda _: Widening())
    found = evaluate(program, STAND_IN, conditions, build).judgement
    return unjudged(f"the stand-in fails: {found.reason}") if found.kind is Kind.CRASH else found


@cache
def first_level():
    return [cell for pack in listing.packs(list(Table), 1, make_scope()) for cell in pack]


def judge_cell(cell):
    """Screened as in a pack and, if it seems to fail, judged alone."""
    member = Member.of(cell, False)
    member.run_eager("cpu", lambda _: False, nullcontext)
    subject = on_values(member.program, "cpu", member.sets or [{}])
    widened = run_sets(subject.fn, subject, range(len(member.sets)), lambda _: Widening())
    if widened.errors or not member.sets:
        return None, unjudged("eager or the stand-in refuses it")
    result = member.screened(list(widened.results.values()), STAND_IN, False)
    for suspect in result.suspects:
        return suspect, judge_widened(suspect)
    return member.small, Judgement(result.verdict, reason=result.reason)


def judge(kind, seed, index):
    """A program and its judgement. After a bug, the program holds the values that show it."""
    if kind == "cells":
        return judge_cell(first_level()[index])
    if kind == "ops":
        program, sets, ruling = judge_graph(seed, index)
        shown = [runnable.with_values(program, sets[n]) for n, _ in ruling.bugs]
        return (shown or [program])[0], ruling.overall
    program = blind_case(seed, index, make_scope(programs=[kind]))
    if program is None:
        return None, unjudged("no program was drawn")
    if kind == "memory":
        return program, judge_program(program).overall
    return program, judge_widened(program)


def tally(args, index, program, result):
    """Count a judgement or a worker's result, and keep the program if it needs reading."""
    if result.verdict in ("bug", "unjudged"):
        print(f"program {index}: {result.verdict}, {result.reason}", flush=True)
        if program:
            (args.out / f"{args.kind}_{args.seed}_{index}.py").write_text(case_file(program))
    return Counter({result.verdict.value: 1, "elements": result.elements, "wide": result.too_wide})


def against_correct(args, indices):
    return sum((tally(args, n, *judge(args.kind, args.seed, n)) for n in indices), Counter())


def isolated(args, indices):
    """Eager itself can die, of INT_MIN / -1 for one; that program is counted apart."""
    try:
        with ProcessPoolExecutor(1) as pool:
            return pool.submit(against_correct, args, indices).result()
    except BrokenProcessPool:
        if len(indices) == 1:
            return Counter({"eager crashed": 1})
        return sum((isolated(args, [index]) for index in indices), Counter())


def against_target(args, batches):
    with worker(target=args.target, programs=[args.kind]) as judging:
        for indices in batches:
            job = FuzzJob(tuple(ProgramRequest(graph_seed(args.seed, n)) for n in indices))
            for graph in judging.run(job).graphs:
                program = graph.hits[0].program if graph.hits else graph.program
                yield tally(args, indices[graph.order], program, graph)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=COUNTS)
    parser.add_argument("--count", type=int, help=f"by default {COUNTS}")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--target", help="such as cpu or cuda")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    listed = len(first_level()) if args.kind == "cells" else 0  # before any process is forked
    count = args.count or COUNTS[args.kind] or listed
    batches = [range(start, min(start + BATCH, count)) for start in range(0, count, BATCH)]
    tallies = against_target(args, batches) if args.target else (isolated(args, b) for b in batches)
    counts = sum(tallies, Counter())
    elements, too_wide = counts.pop("elements", 1), counts.pop("wide", 0)
    print(f"{count} programs in {cpu_seconds():.0f} CPU-s: {dict(counts)}")
    return report(
        {
            "bugs" if args.target else "false alarms": counts["bug"],
            "% unjudged": 100 * counts["unjudged"] / count,
            "% of elements too wide": 100 * too_wide / elements,
        }
    )


if __name__ == "__main__":
    sys.exit(main())
