"""Run a suite of benchmarks, and fail if a figure is worse than `figures.toml` records.

Every benchmark ends in `report`, which finds its record by the benchmark's command line.
"""

import argparse
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent
RECORDS = tomllib.loads((FOLDER / "figures.toml").read_text())


@dataclass(frozen=True)
class Figure:
    recorded: float
    better: str  # "higher" or "lower"
    tolerance: float = 0  # how much worse a run may be, in the figure's own unit
    always: bool = False  # it holds with further arguments too

    def admits(self, value):
        loss = {"higher": self.recorded - value, "lower": value - self.recorded}[self.better]
        return loss <= self.tolerance


def report(measured, argv=None, records=RECORDS):
    """Print the measured figures, given by name. Returns 1 if one has regressed, or else 0.

    Other arguments measure something else, so they are held only to the figures marked `always`.
    A recorded command that fails to give one of its figures counts as a regression.
    """
    script, *arguments = argv or sys.argv
    words = [Path(script).stem, *(word for word in arguments if word != "--score-only")]
    own = _figures(records.get(" ".join(words), {}))
    held = {}
    for length in range(1, len(words)):
        shorter = _figures(records.get(" ".join(words[:length]), {}))
        held |= {name: figure for name, figure in shorter.items() if figure.always}
    held |= own

    failed = own.keys() - measured.keys()
    for name in sorted(failed):
        print(f"{name}: NOT MEASURED")
    for name, value in measured.items():
        remark = "no record for these arguments"
        if figure := held.get(name):
            remark = f"recorded {figure.recorded:g}, tolerance {figure.tolerance:g}"
            if not figure.admits(value):
                failed.add(name)
                remark += ": REGRESSION"
        print(f"{name}: {round(value, 3):g} ({remark})", flush=True)
    return int(bool(failed))


def _figures(record):
    return {name: Figure(**fields) for name, fields in record.items() if name != "suite"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=("bench", "eval", "soak"))
    parser.add_argument("scripts", nargs="*", help="only these, such as false_alarms")
    args = parser.parse_args()
    suite = [key.split() for key, record in RECORDS.items() if record.get("suite") == args.suite]
    if unknown := set(args.scripts) - {script for script, *_ in suite}:
        parser.error(f"not in the {args.suite} suite: {', '.join(sorted(unknown))}")
    failed = []
    for script, *arguments in suite:
        if script in args.scripts or not args.scripts:
            print(f"== {(name := ' '.join([script, *arguments]))}", flush=True)
            if subprocess.run([sys.executable, FOLDER / f"{script}.py", *arguments]).returncode:
                failed.append(name)
    print(f"failed: {'; '.join(failed)}" if failed else "no regression")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
