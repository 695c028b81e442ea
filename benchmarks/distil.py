"""Write campaign/parents.jsonl: the smallest program for each decision, and the past bugs.

The candidates are a sample of the cells that passed in a swept store, and one program for each of
the compiler's patterns. Each is compiled alone, with no C++ built. It takes about ten minutes.
"""

import argparse
import contextlib
import json
import random
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

from dtfuzz.campaign.corpus import SHIPPED, SHORT_PARENT, CorpusSource
from dtfuzz.campaign.importing import import_cases
from dtfuzz.dtypes import DType
from dtfuzz.program import codec
from dtfuzz.program.graph import Mode
from dtfuzz.program.scope import make_scope
from dtfuzz.results.cell import Cell, Table
from dtfuzz.store.corpus import CAMPAIGN, SEED

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.known_bugs import SEEDS, rows

SAMPLES = {Table.VALUES: 1, Table.ARGUMENTS: 1, Table.MEMORY: 30}  # for each op and mode


def cells(db):
    alike, rng = defaultdict(list), random.Random(0)
    for (name,) in rows(db, "SELECT name FROM cells WHERE verdict IN ('match', 'rounding')"):
        table, op, dtype, mode, *choices = name.split("/")
        if table != Table.VALUES or mode in (Mode.FORWARD, Mode.BACKWARD):
            cell = Cell(Table(table), op, DType(dtype), Mode(mode), tuple(choices))
            alike[cell.table, op, mode].append(cell)
    return [c for (t, *_), own in alike.items() for c in rng.sample(own, min(SAMPLES[t], len(own)))]


def candidates(db):
    from dtfuzz.generate.blocks.programs import from_pattern
    from dtfuzz.generate.choices import Seeded
    from dtfuzz.generate.sweep.listing import program_of
    from dtfuzz.targets.patterns import patterns

    yield from map(program_of, cells(db))
    scope = make_scope()
    yield from (from_pattern(Seeded(0), scope, pattern, exactly=True) for pattern in patterns())


@contextlib.contextmanager
def deciding():
    """Gives a function from a program to the decisions that compiling it makes."""
    from dtfuzz.inputs import runnable
    from dtfuzz.results.target import TargetName
    from dtfuzz.sandbox.prepare import prepare
    from dtfuzz.targets import decisions, registry, settings, shortcuts
    from dtfuzz.targets.base import CompileFailure, Unsupported

    def decisions_of(program):
        target = registry.resolve(TargetName.parse("cpu"), patches_compiler=True)
        target.reset()
        decisions.take()
        with contextlib.suppress(CompileFailure, Unsupported), runnable.grad_mode(program):
            target.lower(prepare(program, "cpu").unit("cpu", program.options))
            return decisions.take()
        return frozenset()

    with tempfile.TemporaryDirectory() as folder, decisions.watched(), shortcuts.taken():
        settings.configure(folder)
        yield decisions_of


def distilled(db):
    corpus = CorpusSource(make_scope())
    with deciding() as decisions_of:
        for program in filter(None, candidates(db)):
            if len(program.nodes) <= SHORT_PARENT:
                corpus.offer(program, decisions_of(program))
    for program in corpus.parents:
        yield CAMPAIGN, program, sorted(d for d, p in corpus.holders.items() if p is program)


def past_bugs():
    """Those of seeds/ itself are put in each store by the run."""
    for case in import_cases(sorted((SEEDS / "reported").glob("*.py"))):
        if case.program and len(case.program.nodes) <= SHORT_PARENT and not case.program.is_large:
            yield f"{SEED}{case.path.stem}", case.program, []


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path, help="a store in which the first level has been swept")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    lines = (
        json.dumps({"origin": origin, "program": json.loads(codec.dumps(p)), "decisions": held})
        for origin, p, held in (*past_bugs(), *distilled(args.db))
    )
    SHIPPED.write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    main()
