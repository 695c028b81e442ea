"""The silent wrong results that need a view or a write, in the store of a default campaign.

`rediscovery.py` runs the campaign. Findings with one culprit that did one thing count once.
"""

import argparse
import statistics
import sys
from pathlib import Path

from dtfuzz.program import edit, source
from dtfuzz.program.graph import Genre
from dtfuzz.results.verdict import Kind

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.stores import cases_by_finding

AT_LEAST, MEDIAN_AT_MOST = 4, 5
VIEWS = ("subscript", "select", "view", "transpose", "permute", "diagonal", "split", "as_strided")


def counts(case):
    program = case.program
    is_related = any(edit.written(node) or node.op.startswith(VIEWS) for node in program.nodes)
    return program.genre is Genre.MEMORY and case.judgement.kind is Kind.VALUE and is_related


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", type=Path, default=Path("results/rediscovery.db"))
    sizes, causes = [], set()
    for finding, cases in cases_by_finding(parser.parse_args().db).items():
        if case := min(filter(counts, cases), key=lambda c: len(c.program.nodes), default=None):
            diagnosis = next((c.diagnosis for c in cases if c.diagnosis), None)
            sizes.append(len(case.program.nodes))
            causes.add(diagnosis and (diagnosis.culprit, diagnosis.change))
            print(finding, diagnosis and diagnosis.culprit, source.function(case.program), sep="\n")
    median = statistics.median(sizes or [0])
    print(f"{len(sizes)} findings, {len(causes)} causes; the median has {median} statements")
    return len(causes) < AT_LEAST or median > MEDIAN_AT_MOST


if __name__ == "__main__":
    sys.exit(main())
