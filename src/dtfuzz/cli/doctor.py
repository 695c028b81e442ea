"""`dtfuzz doctor`."""

from __future__ import annotations

from importlib.util import find_spec

import typer

from dtfuzz.cli import options
from dtfuzz.report.text import one_line

_EXTRAS = {
    "helion": "the helion:cuda and helion-sim:cuda targets",
    "triton": "the triton-sim:cuda and helion-sim:cuda targets",
    "ray": "run --ray",
}


def doctor(target: options.Targets = None, json: options.Json = False) -> None:
    """Say what works on this machine, and prove that a planted compiler fault is caught."""
    from dtfuzz.workers.allotment import default_workers
    from dtfuzz.workers.checkup import Check, checkup

    checks = list(checkup(tuple(target or ())))
    checks.append(Check("workers", True, f"{default_workers(target or ())} by default"))
    for package, use in _EXTRAS.items():
        state = "installed" if find_spec(package) else "not installed; optional"
        advice = "" if find_spec(package) else f": install dtfuzz's `{package}` extra"
        checks.append(Check(package, True, f"{state}, for {use}{advice}"))
    if json:
        options.print_json(checks)
    else:
        for check in checks:
            print(f"{'ok' if check.ok else 'FAIL':<5}{check.name:<15} {one_line(check.detail)}")
    if not all(check.ok for check in checks):
        raise typer.Exit(options.Exit.USAGE)
