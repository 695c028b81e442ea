"""How many of torch's OpInfo entries that take bf16 on the CPU the generator calls.

An entry counts if a catalogue op calls it, or if one of its samples gives a program. With --target,
one such program of each entry is also compiled and judged.
"""

import argparse
import re
import sys
import textwrap
import warnings
from collections import Counter
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db

from dtfuzz.generate.blocks.programs import from_samples
from dtfuzz.generate.blocks.samples import samples
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.request import ProgramRequest, graph_seed
from dtfuzz.ops import CATALOGUE
from dtfuzz.program.scope import make_scope
from dtfuzz.program.source import function
from dtfuzz.workers.jobs import FuzzJob

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import BATCH, worker
from benchmarks.figures import report

TRIES = 8
ENTRIES = [info for info in op_db if torch.bfloat16 in info.supported_dtypes("cpu")]
SCOPE = make_scope(programs=["blocks"])
_CALLED = {name for op in CATALOGUE.values() for name in re.findall(r"(\w+)\(", op.template)}


def is_in_catalogue(info):
    names = (info.name, *(alias.name for alias in info.aliases or ()))
    return not info.name.startswith("masked.") and not _CALLED.isdisjoint(
        name.rpartition(".")[2] for name in names
    )


def program_of(entry, choices):
    for _ in range(TRIES if entry in samples() else 0):
        if program := from_samples(choices, SCOPE, samples()[entry]):
            return program
    return None


def judge(target, programs):
    verdicts, entries = Counter(), list(programs)
    with worker(target=target, programs=["blocks"]) as judging:
        for start in range(0, len(entries), BATCH):
            batch = entries[start : start + BATCH]
            orders = tuple(ProgramRequest(0, programs[entry], verbatim=True) for entry in batch)
            for graph in judging.run(FuzzJob(orders)).graphs:
                verdicts[graph.verdict.value] += 1
                if graph.verdict in ("bug", "unjudged"):
                    print(f"{batch[graph.order]}: {graph.verdict}, {graph.reason}")
                    print(function(graph.program), flush=True)
    print(f"on {target}: {dict(verdicts)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", help="such as cpu or cuda")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    lacking = [info.full_name for info in ENTRIES if not is_in_catalogue(info)]
    drawn = {e: program_of(e, Seeded(graph_seed(args.seed, n))) for n, e in enumerate(lacking)}
    missing = [entry for entry in lacking if not drawn[entry]]
    called, listed = len(ENTRIES) - len(missing), len(ENTRIES) - len(lacking)
    print(f"{called} of {len(ENTRIES)} entries are called, {listed} by the catalogue. The rest:")
    print(textwrap.fill(" ".join(sorted(missing)), 100), flush=True)
    if args.target:
        judge(args.target, {entry: program for entry, program in drawn.items() if program})
    return report({"entries called": called})


if __name__ == "__main__":
    sys.exit(main())
