"""Judge `blocks` programs against a correct compiler: there must be no bug, and few unjudged.

The correct compiler is the tests' own, which has no kernels to tap and so is judged end to end.
With --target, a real one is judged at depth: it has real bugs, so read the files that are written.
"""

import argparse
import os
import sys
import warnings
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import torch

from dtfuzz.generate.orders import blind_case
from dtfuzz.generate.request import ProgramRequest, graph_seed
from dtfuzz.inputs import runnable
from dtfuzz.program.scope import make_scope
from dtfuzz.program.source import case_file
from dtfuzz.sandbox.deep import ModelCall
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.workers.jobs import FuzzJob
from dtfuzz.workers.worker import Worker

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.generated import subject_of
from tests.oracle.correct_compiler import Widening

MAX_UNJUDGED = 0.03
BATCH = 32
SCOPE = make_scope(programs=["blocks"])


def judged_by_correct(program):
    target = SimpleNamespace(patches_compiler=False, device="cpu", keeps_layouts=True)
    subject = subject_of(program, [{}])
    subject = replace(subject, fn=runnable.caller(program, subject.fn))
    call = ModelCall(program, target, subject, subject.fn, False)
    # Like a real compiler, it takes composite ops apart in every grad mode.
    return replace(call, compiled_fn=call.transparent.fn).rule(lambda _: Widening()).overall


def against_correct(seed, count):
    for index in range(count):
        program = blind_case(seed, index, SCOPE)
        found = judged_by_correct(program)
        yield program, found.verdict, found.reason


def against(target, kinds, seed, count):
    scope = make_scope(programs=kinds)
    with closing(Worker(WorkerConfig((target,), scope, coverage=False), 0)) as worker:
        worker.start()
        for start in range(0, count, BATCH):
            orders = (
                ProgramRequest(graph_seed(seed, n)) for n in range(start, min(start + BATCH, count))
            )
            result = worker.run(FuzzJob(tuple(orders)))
            print(f"{len(result.graphs)} in {sum(result.cpu_seconds.values()):.0f} CPU-s")
            for graph in result.graphs:
                at = "".join(f" at {hit.judgement.op}" for hit in graph.hits if hit.judgement.op)
                yield graph.program, graph.verdict, f"{graph.reason}{at}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--target", help="such as cpu or cuda")
    parser.add_argument("--programs", nargs="+", default=["blocks"], help="with --target")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    counts, which = Counter(), (args.seed, args.count)
    judged = against(args.target, args.programs, *which) if args.target else against_correct(*which)
    for index, (program, verdict, reason) in enumerate(judged):
        counts[verdict.value] += 1
        if verdict in ("bug", "unjudged"):
            print(f"program {index}: {verdict}, {reason}", flush=True)
            args.out.mkdir(exist_ok=True)
            (args.out / f"blocks_{args.seed}_{index}.py").write_text(case_file(program))
    print(f"{args.count} programs in {sum(os.times()[:4]):.0f} CPU-s: {dict(counts)}")
    return bool(counts["bug"]) or counts["unjudged"] >= MAX_UNJUDGED * args.count


if __name__ == "__main__":
    sys.exit(main())
