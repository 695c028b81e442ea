"""Time the store's writer, and the commands that must be quick, on a large store.

The store has 10,000 findings and a million hits. The hits are spread over 100 campaigns, one row
for each, which is the most room that they can take.
"""

import argparse
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from dtfuzz.ops import CATALOGUE
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import Literal, Node, Program, Ref, Tensor
from dtfuzz.results.finding import Case, Environment, Replay
from dtfuzz.results.outcome import Features, GraphResult
from dtfuzz.results.verdict import Kind, Verdict, bug
from dtfuzz.store.filing import id_of
from dtfuzz.store.writer import CampaignWriter

ENVIRONMENT = Environment("2.13.0", "", "3.11", "Linux", "AVX2", "g++")
KERNEL = "auto tmp1 = tmp0 * tmp0;\n" * 100
BATCH, BATCHES, CELLS_PER_GRAPH = 32, 300, 12
RUNS = 5
COMMANDS = (
    "--help",
    "status",
    "triage",
    "triage --json",
    "triage --limit 0",
    "triage --op remainder --dtype bf16",
    f"triage show {id_of('0')}",
)


def make_case(number, rng):
    x = Tensor("x0", rng.choice(list(DType)), (16,), (1.0, 2.0))
    node = Node("t0", rng.choice(["remainder", "mul", "add"]), (Ref("x0"), Literal(number)))
    title = f"{node.op}({x.dtype}, {number}): scalar not rounded to {x.dtype}"
    judgement = bug(rng.choice(list(Kind)), "differs")
    program = Program((x,), (node,), ("t0",))
    signatures = (str(number),)
    return Case(
        "cpu", program, judgement, title, rng.randrange(50), signatures, KERNEL, (), Replay.FAILS
    )


def fill(path, findings, campaigns):
    rng = random.Random(0)
    with CampaignWriter(path) as writer:
        writer.begin(0, {}, ENVIRONMENT)
        with writer.transaction():
            for number in range(findings):
                writer.record_case(make_case(number, rng), [])
            writer.add_features("code", (f"torch/_inductor/lowering.py:{n}" for n in range(30_000)))
        print(f"{writing_rate(writer, rng):,.0f} graph results a second, in batches of {BATCH}")
    with closing(sqlite3.connect(path)) as db, db:
        db.executemany(
            "INSERT INTO hits SELECT ?, id, id, 1 FROM findings",
            ((f"campaign {n}",) for n in range(1, campaigns)),
        )
        db.execute("UPDATE findings SET hits = ?", [campaigns])


def writing_rate(writer, rng):
    cells = [f"{op}|{dtype}|tensor" for op in CATALOGUE for dtype in DType]
    program = make_case(0, rng).program

    def result():
        features = Features(cells=frozenset(rng.sample(cells, CELLS_PER_GRAPH)))
        return GraphResult(
            "cpu", program, rng.choice(list(Verdict)), "a cause", 64, 999, 0, features
        )

    batches = [[result() for _ in range(BATCH)] for _ in range(BATCHES)]
    start = time.perf_counter()
    for batch in batches:
        writer.record_graphs(batch)
    return BATCH * BATCHES / (time.perf_counter() - start)


def seconds(command, folder):
    start = time.perf_counter()
    arguments = [sys.executable, "-m", "dtfuzz", *command.split()]
    subprocess.run(arguments, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--findings", type=int, default=10_000)
    parser.add_argument("--campaigns", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder, "dtfuzz.db"), options.findings, options.campaigns)
        print(f"{options.findings:,} findings, {options.findings * options.campaigns:,} hits")
        for command in COMMANDS:
            times = [seconds(command, folder) for _ in range(RUNS)]
            print(f"{statistics.median(times):.2f} s (median of {RUNS})  dtfuzz {command}")


if __name__ == "__main__":
    main()
