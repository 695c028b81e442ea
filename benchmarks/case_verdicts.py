"""`dtfuzz check` on public reports and structural bugs: each must get the verdict of its row."""

import argparse
import csv
import itertools
import json
import subprocess
import sys
from pathlib import Path

from dtfuzz.results.verdict import Verdict

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import command
from benchmarks.figures import report

ROOT = Path(__file__).parents[1]
NOT_BUGS = {"match", "rounding", "undefined"}
ADMITTED = {"not-bug": NOT_BUGS, "disputed": {*NOT_BUGS, "bug"}}


def verdicts(folder):
    with Path(folder, "expected.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    for target, group in itertools.groupby(rows, lambda row: row.get("target", "cpu")):
        expected = {Path(folder, row["file"]): row["verdict_2.13_cpu"] for row in group}
        flags = "--target", target, "--timeout", "15m", "--workers", 1, "--no-reduce", "--json"
        done = subprocess.run(command("check", *expected, *flags), stdout=subprocess.PIPE)
        results = json.loads(done.stdout)
        for path, wanted in expected.items():
            own = [result for result in results if Path(result["file"]).name == path.name]
            worst = max(own, key=lambda result: list(Verdict).index(result["verdict"]))
            is_right = worst["verdict"] in ADMITTED.get(wanted, {wanted})
            about = f"{worst['verdict']}: {worst['op']}, {worst['reason']}"
            print(f"{path.name:40} {'right' if is_right else 'WRONG'}  {about}", flush=True)
            yield is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    shipped = [ROOT / "seeds", ROOT / "tests/checking/deep_cases"]
    parser.add_argument("folders", nargs="*", default=shipped, help="each with an expected.tsv")
    right = [is_right for folder in parser.parse_args().folders for is_right in verdicts(folder)]
    return report({"files": len(right), "wrong verdicts": right.count(False)})


if __name__ == "__main__":
    sys.exit(main())
