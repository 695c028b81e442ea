"""What a draft needs from an interpreter: a run of its script, and the versions."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Callable

from dtfuzz.errors import UserError, last_line
from dtfuzz.report.draft import Tried
from dtfuzz.report.minimal import Script, has_baseline, minimal_script
from dtfuzz.report.runner import environ_for
from dtfuzz.report.text import code_span
from dtfuzz.results.finding import Replay
from dtfuzz.store.findings import Finding

COLLECT_ENV_SECONDS = 120
Run = Callable[[str], tuple[Replay, str]]  # from a script to its result, and what it printed


def tried(finding: Finding, run: Run | None) -> Tried:
    """The script that asserts against fp64 if that shows the bug, or else the one against eager."""
    plain = minimal_script(finding)
    if run is None:
        return Tried(plain, doubt="its script was not run.")

    def ending(script: Script) -> tuple[Replay, str]:
        result, output = run(script.start)
        return run(script.text) if result is Replay.PASSES else (Replay.SKIPPED, output)

    result, output = ending(plain)
    if result is Replay.SKIPPED:
        return Tried(plain, doubt=f"its script cannot run here: {code_span(last_line(output))}.")
    if result is Replay.PASSES:
        return Tried(plain, doubt="its script passes here, so it does not show the bug.")
    if not has_baseline(finding.case):
        return Tried(plain, output)
    result, wide_output = ending(wide := minimal_script(finding, baseline=True))
    if result is Replay.FAILS and wide_output.rstrip().endswith("AssertionError"):
        return Tried(wide, wide_output)
    why = "accepts the result" if result is Replay.PASSES else "cannot be run"
    doubt = f"the fp64 baseline that PyTorch asks for {why}, so the script compares with eager."
    return Tried(plain, output, doubt)


def collect_env(python: str) -> str:
    # In an empty folder, since `-m` would take a `torch` in the current one for the real thing.
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                [python, "-m", "torch.utils.collect_env"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                cwd=folder,
                env=environ_for(python),
                timeout=COLLECT_ENV_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UserError(f"collect_env failed ({error}); --no-env leaves it out") from error
    if done.returncode:
        raise UserError(f"collect_env failed ({last_line(done.stderr)}); --no-env leaves it out")
    return done.stdout.removeprefix("Collecting environment information...\n")
