"""`dtfuzz check` on the files that need a structure: each must get the verdict of its row.

python benchmarks/case_verdicts.py [FOLDER]    one with an expected.tsv, such as seeds
"""

import csv
import sys
from pathlib import Path

from dtfuzz.checking.supervisor import check_files

NOT_BUGS = {"match", "rounding", "undefined"}
ADMITTED = {"not-bug": NOT_BUGS, "disputed": {*NOT_BUGS, "bug"}}


def main(folder=Path(__file__).parents[1] / "tests/checking/deep_cases"):
    with Path(folder, "expected.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    right = 0
    for row in rows:
        (results,) = check_files(
            [Path(folder, row["file"])], [row.get("target", "cpu")], None, 900, 1
        )
        worst = max(results, key=lambda result: list(type(result.verdict)).index(result.verdict))
        expected = row["verdict_2.13_cpu"]
        right += (is_right := worst.verdict in ADMITTED.get(expected, {expected}))
        about = f"{worst.verdict}: {worst.op}, {worst.reason}"
        print(f"{row['file']:40} {'right' if is_right else 'WRONG'}  {about}", flush=True)
    print(f"{right} of {len(rows)} files got their verdicts")
    return 0 if right == len(rows) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
