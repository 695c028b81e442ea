"""What the first level of the sweep costs, and how well it maps the flaws of a back end."""

import argparse
import contextlib
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Mode
from dtfuzz.program.source import case_file
from dtfuzz.results.cell import FEEDS, Cell, Table

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks import throughput
from benchmarks.campaigns import command, dtfuzz
from benchmarks.figures import report

FORWARD_VALUES = ("--tables", "values", "--modes", "forward")


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def cell_of(row):
    table, op, dtype, mode, *choices = row["cell"].split("/")
    return Cell(Table(table), op, DType(dtype), Mode(mode), tuple(choices))


def watched(*flags):
    """A sweep's JSON, with its wall time and the most memory that its processes held."""
    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile() as out:
        run = psutil.Popen(command("sweep", "--json", *flags), stdout=out)
        while run.poll() is None:
            time.sleep(2)
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(p.memory_full_info().pss for p in run.children(True)))
        out.seek(0)
        return json.load(out) | {"seconds": time.monotonic() - started, "memory": peak}


def plain_seconds(some, count, device, folder):
    """What a warm `torch.compile` loop takes for a cell, over an even sample of these rows."""
    from dtfuzz.sandbox.member import Member  # it imports torch

    folder = Path(tempfile.mkdtemp(dir=folder))
    files = []
    for n, row in enumerate(some[:: max(1, len(some) // count)]):
        files.append(folder / f"cell_{n}.py")
        files[-1].write_text(case_file(Member.of(cell_of(row), False).program))
    environ = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "TORCHINDUCTOR_CACHE_DIR": str(folder)}
    words = [sys.executable, throughput.__file__, "plain", device, *files]
    done = subprocess.run(words, env=os.environ | environ, capture_output=True, check=True)
    return float(done.stdout.splitlines()[-1]) / len(files)


def cost(args):
    """The first level in two parts on one store: the forward `values` cells, then all the others.

    The sweep is charged all its CPU time, with listing, judging and filing. The loop runs a sample
    of the same cells on one input set each, after it has been warmed up.
    """
    folder = args.out / f"sweep_{args.device}"
    if not args.score_only:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "store.db").unlink(missing_ok=True)
        flags = ["--target", args.device, "--db", folder / "store.db", "--workers", args.workers]
        flags += ["--out", folder / "cells.csv", *(["--time", args.time] if args.time else [])]
        runs = [watched(*flags, *FORWARD_VALUES), watched(*flags)]
        (folder / "runs.json").write_text(json.dumps(runs))
    runs, every = json.loads((folder / "runs.json").read_text()), rows(folder / "cells.csv")
    forward = [row for row in every if (row["table"], row["mode"]) == ("values", "forward")]
    figures = {
        "cells": len(every),
        "minutes": sum(run["seconds"] for run in runs) / 60,
        "GB a worker": max(run["memory"] for run in runs) / args.workers / 2**30,
        "% unjudged": 100 * sum(row["verdict"] == "unjudged" for row in every) / len(every),
        "hits left": runs[-1]["backlog"],
    }
    for name, own, some in (("forward values", runs[:1], forward), ("all", runs, every)):
        phases = [run["cpu_seconds"] for run in own]
        ours = sum(sum(each.values()) for each in phases) / len(some)
        filing = sum(each.get("reduce", 0) + each.get("confirm", 0) for each in phases) / len(some)
        plain = plain_seconds(some, args.count, args.device, folder)
        print(f"{name}: {ours:.3f} CPU-s a cell, {filing:.3f} of them filing; the loop {plain:.2f}")
        figures[f"times a plain loop, {name}"] = plain / ours
    return figures


def touched(row):
    """Whether a flaw of the back end changes any result of this cell."""
    from dtfuzz.oracle.runs import run_sets
    from dtfuzz.sandbox.member import Member
    from dtfuzz.sandbox.prepare import on_values
    from tests.faults.flawed_backend import Flaws

    member, flaws = Member.of(cell_of(row), False), Flaws()
    member.run_eager("cpu", lambda _: False, contextlib.nullcontext)
    subject = on_values(member.program, "cpu", member.sets)
    run_sets(subject.fn, subject, range(len(member.sets)), lambda _: flaws)
    return flaws.changed


def vendor(args):
    """The ops and dtypes that the table shows for a flawed back end, against those it touches."""
    from tests.faults import flawed_backend

    args.out.mkdir(parents=True, exist_ok=True)
    db, out = args.out / "sweep_vendor.db", args.out / "sweep_vendor.csv"
    if not args.score_only:
        db.unlink(missing_ok=True)
        flags = ["--setup", flawed_backend.__file__, "--target", "flawed:cpu", "--no-reduce"]
        flags += ["--tables", "values,arguments", "--modes", "forward", "--dtypes", args.dtypes]
        dtfuzz("sweep", *flags, "--workers", args.workers, "--db", db, "--out", out)
    single = [row for row in rows(out) if FEEDS not in row["op"]]
    shown = {(row["op"], row["dtype"]) for row in single if row["verdict"] == "bug"}
    real = {(row["op"], row["dtype"]) for row in single if touched(row)}
    print("missed:", sorted(real - shown), "\nwrongly shown:", sorted(shown - real))
    return {
        "ops and dtypes touched": len(real),
        "missed": len(real - shown),
        "wrongly shown": len(shown - real),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measures = parser.add_subparsers(required=True)
    for measure in (cost, vendor):
        one = measures.add_parser(measure.__name__, help=measure.__doc__.splitlines()[0])
        one.set_defaults(measure=measure)
        one.add_argument("--workers", type=int, default=2)
        one.add_argument("--out", type=Path, default=Path("results"))
        one.add_argument("--score-only", action="store_true", help="score the last sweep again")
    measures.choices["cost"].add_argument("--device", default="cpu")
    measures.choices["cost"].add_argument("--count", type=int, default=40, help="for each loop")
    measures.choices["cost"].add_argument("--time", help="a limit for each of the two parts")
    measures.choices["vendor"].add_argument("--dtypes", default="bf16,fp16,fp32,int64,int32")
    args = parser.parse_args()
    return report(args.measure(args))


if __name__ == "__main__":
    sys.exit(main())
