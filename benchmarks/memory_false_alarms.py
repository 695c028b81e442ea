"""Judge `memory` programs against a correct compiler: there must be no bug, and few unjudged."""

import argparse
import os
import sys
import warnings
from collections import Counter
from pathlib import Path

import torch

from dtfuzz.generate.orders import blind_case
from dtfuzz.program.scope import make_scope
from dtfuzz.program.source import case_file

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.oracle.reordering_compiler import judge_program

MAX_UNJUDGED = 0.02


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    scope, counts = make_scope(programs=["memory"]), Counter()
    for index in range(args.count):
        program = blind_case(args.seed, index, scope)
        judgement = judge_program(program).overall if program else None
        counts[judgement.verdict.value if judgement else "unjudged"] += 1
        if judgement and judgement.verdict != "match":
            print(f"program {index}: {judgement.verdict}, {judgement.reason}", flush=True)
            args.out.mkdir(exist_ok=True)
            (args.out / f"memory_{args.seed}_{index}.py").write_text(case_file(program))
    print(f"{args.count} programs in {sum(os.times()[:4]):.0f} CPU-s: {dict(counts)}")
    return bool(counts["bug"]) or counts["unjudged"] >= MAX_UNJUDGED * args.count


if __name__ == "__main__":
    sys.exit(main())
