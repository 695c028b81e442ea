"""A case as a script that needs only torch, and whose exit code says if the bug is there."""

from __future__ import annotations

from collections.abc import Sequence

from dtfuzz.program import source
from dtfuzz.program.graph import Setting
from dtfuzz.program.source import MARKER
from dtfuzz.report import witness
from dtfuzz.report.harness import Harness, harness, loading, module, needs, portable, suite
from dtfuzz.report.runner import CANNOT_RUN, GONE, PRESENT, TIMEOUT
from dtfuzz.report.text import comment
from dtfuzz.results.finding import Case
from dtfuzz.store.findings import Finding

# Python reads an encoding from a comment on a file's first two lines, so those must be ours.
_DOCSTRING = f'''{MARKER} It needs only torch.

Exits {GONE} if the bug is gone, {PRESENT} if it is there, and {CANNOT_RUN} if it cannot run here.
"""
'''
_MAIN_BLOCK = f"""\
if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits {PRESENT} too
    child.start()
    child.join({TIMEOUT})
    child.kill()
    sys.exit(child.exitcode if child.exitcode in ({GONE}, {CANNOT_RUN}) else {PRESENT})
"""
# A fork cannot use a GPU that has been touched, as importing parts of the compiler does.
_UNFORKED_BLOCK = f"""\
if __name__ == "__main__":
    faulthandler.dump_traceback_later({TIMEOUT}, exit=True)  # so that a hang exits {PRESENT} too
    main()
"""
_CANNOT_RUN = suite(
    "except Exception as error:",
    ['print("cannot run here:", repr(error))', f"sys.exit({CANNOT_RUN})"],
)


def render(
    case: Case,
    settings: Sequence[Setting] = (),
    notes: Sequence[str] = (),
    prelude: str = "",
    setup: str | None = None,
) -> str:
    """`settings` become OPTIONS, so of a store's pass only `portable` ones. Notes are comments.

    `prelude` is code, and `setup` a path, that the user gave: they never come from a store.
    """
    parts = harness(case, settings)
    forks = parts.device == "cpu" or "dies of" in (case.judgement.reason or "")
    code = module(parts.definitions, _main(case, parts), _MAIN_BLOCK if forks else _UNFORKED_BLOCK)
    # A build that cannot be imported is one for `git bisect` to skip.
    imports = [*source.imports(code).splitlines(), *parts.imports, *loading(setup)[1:]]
    heading = (
        _DOCSTRING,
        "".join(comment(note) + "\n" for note in (case.title, *notes)),
        f"import {'multiprocessing' if forks else 'faulthandler'}\nimport sys\n",
        f"{suite('try:', imports)}\n{_CANNOT_RUN}",
    )
    return module("\n".join(heading), prelude, code)


def render_finding(finding: Finding, setup: str | None = None) -> str:
    """Holds no count or time, so that it changes only when the finding does."""
    summary, environment = finding.summary, finding.environment
    notes = [f"Finding {summary.id}, on {summary.target} with torch {environment.torch_version}."]
    if summary.caveat:
        notes.append(f"This finding is {summary.caveat}.")
    if summary.upstream:
        notes.append(f"Same cause as {summary.upstream}")
    if summary.url:
        notes.append(f"Reported at {summary.url}")
    if needed := needs(environment, bool(setup)):
        notes.append(f"It needs its campaign's {needed}, which this script does not apply.")
        notes.append(f"Pass that again to `dtfuzz recheck {summary.id}`.")
    return render(finding.case, portable(environment), notes, setup=setup)


def _main(case: Case, parts: Harness) -> str:
    steps, gone, message = witness.decision(case)
    lines = [
        suite("try:", [*parts.prepare, *parts.probe]),
        _CANNOT_RUN,
        'print("eager:   ", repr(eager), flush=True)',
        *parts.compiled,
        'print("compiled:", repr(compiled))',
        *steps,
    ]
    if gone:
        lines.append(suite(f"if not ({gone}):", [f"print({message})", f"sys.exit({PRESENT})"]))
    return suite(f'def main(device="{parts.device}"):', lines)
