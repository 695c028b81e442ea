"""`dtfuzz check` on public reports and structural bugs: each must get the verdict of its row.

python benchmarks/case_verdicts.py [FOLDER ...]    each with an expected.tsv
"""

import csv
import itertools
import sys
from pathlib import Path

from dtfuzz.checking.supervisor import check_files
from dtfuzz.results.verdict import Verdict

ROOT = Path(__file__).parents[1]
NOT_BUGS = {"match", "rounding", "undefined"}
ADMITTED = {"not-bug": NOT_BUGS, "disputed": {*NOT_BUGS, "bug"}}


def verdicts(folder):
    with Path(folder, "expected.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    for target, group in itertools.groupby(rows, lambda row: row.get("target", "cpu")):
        expected = {Path(folder, row["file"]): row["verdict_2.13_cpu"] for row in group}
        checks = check_files(list(expected), [target], None, 900, 1)
        for (path, wanted), results in zip(expected.items(), checks, strict=True):
            worst = max(results, key=lambda result: list(Verdict).index(result.verdict))
            is_right = worst.verdict in ADMITTED.get(wanted, {wanted})
            about = f"{worst.verdict}: {worst.op}, {worst.reason}"
            print(f"{path.name:40} {'right' if is_right else 'WRONG'}  {about}", flush=True)
            yield is_right


def main(folders):
    right = [is_right for folder in folders for is_right in verdicts(folder)]
    print(f"{sum(right)} of {len(right)} files got their verdicts")
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or [ROOT / "seeds", ROOT / "tests/checking/deep_cases"]))
