"""The compiler decisions that each model block gives, and that no other block does.

Each program is one block, compiled with no C++ built. A block with none of its own can go.
"""

import argparse
import sys
import warnings
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from dtfuzz.generate.blocks import programs
from dtfuzz.generate.blocks.net import BLOCKS
from dtfuzz.generate.choices import Seeded
from dtfuzz.program.scope import make_scope

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.distil import deciding
from benchmarks.figures import report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=6, help="programs for each block")
    args, scope, made = parser.parse_args(), make_scope(), {}
    warnings.simplefilter("ignore")
    with (
        deciding() as decisions_of,
        patch.multiple(programs, _DEPTHS={1: 1}, _RESIDUAL_CHANCE=0, SCALES={programs.TOY: 1}),
    ):
        for block in BLOCKS:
            drawn = (programs.generate(Seeded(n), scope, block) for n in range(args.count))
            made[block.__name__] = set().union(*map(decisions_of, filter(None, drawn)))
    givers = Counter(decision for own in made.values() for decision in own)
    alone = {name: sum(givers[decision] == 1 for decision in own) for name, own in made.items()}
    for name in sorted(alone, key=alone.get):
        print(f"{name:28} {len(made[name]):4} decisions, {alone[name]:3} of its own")
    return report({"blocks with nothing of their own": list(alone.values()).count(0)})


if __name__ == "__main__":
    sys.exit(main())
