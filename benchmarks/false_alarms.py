"""Judge generated graphs against a correct compiler: there must be no bug, and little too wide."""

import argparse
import os
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch

from dtfuzz.inputs.runnable import with_values
from dtfuzz.program.source import case_file

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.oracle.correct_compiler import judge_graph

MAX_TOO_WIDE = 0.05
CHUNK = 25


def judge_some(seed, indices, folder):
    counts = Counter()
    for index in indices:
        program, sets, ruling = judge_graph(seed, index)
        overall = ruling.overall
        counts.update(
            {overall.verdict.value: 1, "elements": overall.elements, "too wide": overall.too_wide}
        )
        if overall.verdict == "unjudged":
            print(f"graph {index} is unjudged: {overall.reason}", flush=True)
        for n, judgement in ruling.bugs:
            print(
                f"graph {index}, set {n}: {judgement.kind}, {judgement.blame}: {judgement.reason}",
                flush=True,
            )
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"false_alarm_{seed}_{index}.py").write_text(
                case_file(with_values(program, sets[n]))
            )
    return counts


def isolated(seed, indices, folder):
    """Eager itself can die, of INT_MIN / -1 for one; that graph is counted apart."""
    try:
        with ProcessPoolExecutor(1) as pool:
            return pool.submit(judge_some, seed, indices, folder).result()
    except BrokenProcessPool:
        if len(indices) == 1:
            return Counter({"eager crashed": 1})
        return sum((isolated(seed, [index], folder) for index in indices), Counter())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    chunks = (range(start, min(start + CHUNK, args.count)) for start in range(0, args.count, CHUNK))
    counts = sum((isolated(args.seed, chunk, args.out) for chunk in chunks), Counter())
    elements, too_wide = counts.pop("elements"), counts.pop("too wide", 0)
    print(f"{args.count} graphs in {sum(os.times()[:4]):.0f} CPU-s: {dict(counts)}")
    print(
        f"false alarms: {counts['bug']}; too wide: {too_wide / elements:.2%} of {elements} elements"
    )
    return bool(counts["bug"]) or too_wide / elements >= MAX_TOO_WIDE


if __name__ == "__main__":
    sys.exit(main())
