"""A case as a script that needs only torch, and whose exit code says if the bug is there."""

from __future__ import annotations

from collections.abc import Sequence

from dtfuzz.program import source
from dtfuzz.program.graph import Setting
from dtfuzz.program.source import MARKER
from dtfuzz.report import witness
from dtfuzz.report.harness import Harness, harness, module, needs, portable, suite
from dtfuzz.report.runner import CANNOT_RUN, GONE, PRESENT, TIMEOUT
from dtfuzz.report.text import comment
from dtfuzz.results.finding import Case
from dtfuzz.results.verdict import Kind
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
_CANNOT_RUN = suite(
    "except {} as error:", ['print("cannot run here:", repr(error))', f"sys.exit({CANNOT_RUN})"]
)


def render(
    case: Case, settings: Sequence[Setting] = (), notes: Sequence[str] = (), prelude: str = ""
) -> str:
    """`settings` become OPTIONS, so of a store's pass only `portable` ones. Notes are comments.

    `prelude` is code from the user's own file, and never from a store.
    """
    parts = harness(case, settings)
    code = module(parts.body, *parts.helpers, _main(case, parts), _MAIN_BLOCK)
    # A build that cannot be imported is one for `git bisect` to skip.
    imports = suite("try:", [*source.imports(code).splitlines(), *parts.imports])
    heading = (
        _DOCSTRING,
        "".join(comment(note) + "\n" for note in (case.title, *notes)),
        "import multiprocessing\nimport sys\n",
        f"{imports}\n{_CANNOT_RUN.format('(ImportError, OSError)')}",
    )
    return module("\n".join(heading), prelude, code)


def render_finding(finding: Finding) -> str:
    """Holds no count or time, so that it changes only when the finding does."""
    summary, environment = finding.summary, finding.environment
    notes = [f"Finding {summary.id}, on {summary.target} with torch {environment.torch_version}."]
    if summary.caveat:
        notes.append(f"This finding is {summary.caveat}.")
    if summary.upstream:
        notes.append(f"Same cause as {summary.upstream}")
    if summary.url:
        notes.append(f"Reported at {summary.url}")
    if needed := needs(environment):
        notes.append(f"It needs its campaign's {needed}, which this script does not apply.")
        notes.append(f"Pass that again to `dtfuzz recheck {summary.id}`.")
    return render(finding.case, portable(environment), notes)


def _main(case: Case, parts: Harness) -> str:
    header = f'def main(device="{parts.device}"):'
    cannot_run = _CANNOT_RUN.format("Exception")
    if case.judgement.kind is Kind.MISSING_ERROR:
        ready = suite("try:", [*parts.probe, *parts.prepare])
        return suite(header, [ready, cannot_run, *_missing_error(parts)])
    ready = suite("try:", [parts.eager, *parts.probe, *parts.prepare])
    show = [
        'print("eager:   ", eager, flush=True)',
        *parts.compiled,
        'print("compiled:", compiled)',
    ]
    return suite(header, [ready, cannot_run, *show, *_decision(case)])


def _missing_error(parts: Harness) -> list[str]:
    return [
        suite("try:", [parts.eager, 'print("eager:   ", eager)', f"sys.exit({GONE})"]),
        suite("except Exception as error:", ['print("eager raises:", repr(error), flush=True)']),
        suite("try:", parts.compiled),
        suite(
            "except Exception as error:",
            ['print("compiled raises:", repr(error))', f"sys.exit({GONE})"],
        ),
        'print("compiled:", compiled)',
        f"sys.exit({PRESENT})",
    ]


def _decision(case: Case) -> list[str]:
    kind, verdict = case.judgement.kind, f"sys.exit({GONE} if {{}} else {PRESENT})"
    if kind in witness.RAISES:
        return []
    if evidence := witness.element(case):
        steps, gone = witness.element_test(evidence, case.judgement.blame)
        where = f"{witness.place(evidence, case.program)} {witness.subscript(evidence)}".strip()
        show = f'print("{where} is", got, "and may be {witness.legal_range(evidence)}")'
        return [*steps, show, verdict.format(gone)]
    if witness.witness(case):
        show = f'print("{kind}:", eager.{kind}, "in eager,", compiled.{kind}, "compiled")'
        return [show, verdict.format(f"compiled.{kind} == eager.{kind}")]
    return ["torch.testing.assert_close(compiled, eager, equal_nan=True)"]
