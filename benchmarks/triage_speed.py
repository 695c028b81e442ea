"""Time the store's writer, and the commands and pages that must be quick, on a large store.

The store has 10,000 findings and a million hits. The hits are spread over 100 campaigns, one row
for each, which is the most room that they can take.
"""

import argparse
import random
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil

from dtfuzz.dtypes import DType
from dtfuzz.ops import CATALOGUE
from dtfuzz.program.graph import Literal, Node, Program, Ref, Tensor
from dtfuzz.results.finding import Case, Diagnosis, Environment, Replay
from dtfuzz.results.harm import Harm
from dtfuzz.results.outcome import Features, GraphResult
from dtfuzz.results.verdict import Culprit, Kind, Verdict, bug
from dtfuzz.store.filing import id_of
from dtfuzz.store.writer import CampaignWriter

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.figures import report

ENVIRONMENT = Environment("2.13.0", "", "3.11", "Linux", "AVX2", "g++")
KERNEL = "auto tmp1 = tmp0 * tmp0;\n" * 100
BATCH, BATCHES, CELLS_PER_GRAPH = 32, 300, 12
RUNS = 5
DTFUZZ = (sys.executable, "-m", "dtfuzz")
COMMANDS = (
    "--help",
    "status",
    "triage",
    "triage --new --by-culprit",
    "triage --culprit lowering",
    "triage --json",
    "triage --limit 0",
    "triage --op remainder --dtype bf16",
    f"triage show {id_of('0')}",
)
PAGES = ("", "findings", "findings?by_culprit=1", "charts/findings.svg", "heatmap")


def make_case(number, rng):
    x = Tensor("x0", rng.choice(list(DType)), (16,), (1.0, 2.0))
    node = Node("t0", rng.choice(["remainder", "mul", "add"]), (Ref("x0"), Literal(number)))
    title = f"{node.op}({x.dtype}, {number}): scalar not rounded to {x.dtype}"
    judgement = bug(rng.choice(list(Kind)), "differs")
    program = Program((x,), (node,), ("t0",))
    signatures = (str(number),)
    culprit = Culprit(rng.choice(["lowering", "decomposition"]), f"aten.op{rng.randrange(300)}")
    found = Diagnosis(culprit, "torch/_inductor/lowering.py:1", "on fp32", "a setting")
    harm = rng.choice(list(Harm))
    return Case(
        "cpu",
        program,
        judgement,
        title,
        harm,
        signatures,
        KERNEL,
        (),
        Replay.FAILS,
        diagnosis=found,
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


def cpu_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def timed(name, action, cpu):
    """CPU time is what a user waits on an idle machine, and holds on a busy one too."""
    times = []
    for _ in range(RUNS):
        start = time.perf_counter(), cpu()
        action()
        times.append((time.perf_counter() - start[0], cpu() - start[1]))
    wall, used = map(statistics.median, zip(*times, strict=True))
    print(f"{used:.2f} CPU-s, {wall:.2f} s (medians of {RUNS})  {name}")
    return name, used


def time_commands(folder):
    for command in COMMANDS:
        arguments = [*DTFUZZ, *command.split()]
        run = partial(subprocess.run, arguments, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        yield timed(f"dtfuzz {command}", run, cpu_of_children)


def time_pages(folder):
    command = [*DTFUZZ, "serve", "--port", "0"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            url, process = server.stderr.readline().split()[-1], psutil.Process(server.pid)
            for page in PAGES:
                get = partial(lambda address: direct.open(address).read(), url + page)
                yield timed(f"GET /{page}", get, lambda: sum(process.cpu_times()[:2]))
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--findings", type=int, default=10_000)
    parser.add_argument("--campaigns", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder, "dtfuzz.db"), options.findings, options.campaigns)
        print(f"{options.findings:,} findings, {options.findings * options.campaigns:,} hits")
        return report(dict([*time_commands(folder), *time_pages(folder)]))


if __name__ == "__main__":
    sys.exit(main())
