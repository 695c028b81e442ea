"""What `--aim` names, and which of its statements count as reached."""

import difflib
import importlib
import os
from collections import Counter
from dataclasses import replace

import pytest

from dtfuzz.campaign.aim import AimSource
from dtfuzz.campaign.corpus import CorpusSource
from dtfuzz.campaign.sources import BlindSource
from dtfuzz.coverage import probes
from dtfuzz.coverage.aim import ResolvedAim, name_similarity, read_aim
from dtfuzz.errors import UserError
from dtfuzz.generate.choices import Tweaked
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.orders import realise
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program.graph import Program
from dtfuzz.program.scope import make_scope
from dtfuzz.results.outcome import Features, GraphResult
from dtfuzz.results.verdict import Verdict
from tests.store.samples import program

BEFORE = """\
def lower(n):
    if n > 100:
        return aten.erf
    return 0


def other():
    return 1
"""
AFTER = BEFORE.replace("return aten.erf", "return [aten.erf] if n else None")


@pytest.fixture
def patched(tmp_path, monkeypatch):
    """A module under torch with the patch applied, its folder, and the diff."""
    torch = pytest.importorskip("torch")
    name = f"aimed_{tmp_path.name}"
    (tmp_path / f"{name}.py").write_text(
        f"# moved by a line\n{AFTER}aten = type('A', (), dict(erf=2))"
    )
    monkeypatch.setattr(torch, "__path__", [*torch.__path__, str(tmp_path)])
    sides = BEFORE.splitlines(True), AFTER.splitlines(True)
    diff = difflib.unified_diff(*sides, f"a/torch/{name}.py", f"b/torch/{name}.py")
    (tmp_path / "fix.diff").write_text("".join(diff))
    return importlib.import_module(f"torch.{name}"), f"{tmp_path}{os.sep}", tmp_path / "fix.diff"


def coloured(diff):
    """As `git diff --color` prints it."""
    codes = {b"-": b"\x1b[31m", b"+": b"\x1b[32m", b"@": b"\x1b[1;36m"}
    return b"".join(codes.get(line[:1], b"") + line + b"\x1b[m\n" for line in diff.splitlines())


@pytest.mark.parametrize(
    "saved",
    [
        lambda b: b,
        lambda b: b"\xef\xbb\xbf" + b.replace(b"\n", b"\r\n"),
        lambda b: b.decode().encode("utf-16"),
        lambda b: b"--- a/AUTHORS\n+++ b/AUTHORS\n@@ -1 +1 @@\n-Rene\n+Ren\xe9\n" + b,
        coloured,
    ],
)
def test_a_diff_aims_at_its_changed_statements_wherever_they_now_stand(patched, saved):
    module, root, diff = patched
    diff.write_bytes(saved(diff.read_bytes()))
    resolved_aim = probes.install(read_aim(str(diff)), root, None)
    (line,) = resolved_aim.lines
    assert line.endswith(".py:4") and resolved_aim.ops == {"erf": 1}
    assert (module.lower(1), module.other()) == (0, 1)
    near = probes.take()
    assert len(near) == 2 and line not in near
    assert module.lower(101) == [2] and line in probes.take()


def test_a_diff_that_is_not_applied_is_refused(patched):
    _, root, diff = patched
    diff.write_text(diff.read_text().replace("else None", "else 0"))
    with pytest.raises(UserError, match="is not applied to the torch under test"):
        probes.install(read_aim(str(diff)), root, None)


@pytest.mark.parametrize(
    ("what", "cause"),
    [("absent.diff", "No such file"), ("README.md", "is no diff"), ("torch.nonsense", "nonsense")],
)
def test_an_aim_that_names_nothing_is_refused(what, cause):
    with pytest.raises(UserError, match=cause):
        probes.install(read_aim(what), "", None)


def corpus(*bugs):
    made = CorpusSource(make_scope())
    for bug in bugs:
        made.add_bug(bug)
    return made


def reaching(*lines):
    features = Features(aimed=frozenset(lines))
    return GraphResult("cpu", Program((), (), ()), Verdict.MATCH, features=features)


def test_the_program_that_reached_a_rare_statement_is_varied_most():
    source, rare = (
        AimSource(ResolvedAim(("f:2", "f:3")), 1, {}, BlindSource(), corpus()),
        reaching("f:1", "f:2"),
    )
    source.note(ProgramRequest(0, tweaks=()), rare)
    assert source.is_met(rare) and not source.is_met(reaching("f:1"))
    for seed in range(1, 20):
        source.note(ProgramRequest(seed, tweaks=()), reaching("f:1"))
    assert (source.reached, source.unreached) == ({"f:2": 1}, ["f:3"])
    orders = list(filter(None, map(source.request, range(100, 200))))
    assert sum(order.seed == 0 for order in orders) > 20
    assert sum(order.parent is rare.program for order in orders) > 10


def test_a_lead_that_never_enters_the_code_gives_way_to_one_that_does():
    source = AimSource(
        ResolvedAim(("f:2",), {"erf": 1, "erfc": 0.1}), 1, {}, BlindSource(), corpus()
    )
    for seed in range(200):
        if order := source.request(seed):
            result = reaching("f:2") if order.focus == "erfc" else reaching()
            source.note(replace(order, tweaks=None), result)  # so that it is not varied
    focuses = Counter(order.focus for order in map(source.request, range(100)) if order)
    assert focuses["erfc"] > 10 * focuses["erf"]


def test_most_of_a_focused_program_is_its_op():
    scope = make_scope(programs=["ops"])
    drawn = (realise(ProgramRequest(n, focus="erf"), scope, Guide(scope, None)) for n in range(10))
    ops = [op for program in drawn for op in program.ops]
    assert ops.count("erf") > len(ops) / 2


def test_a_name_that_shares_a_telling_part_is_a_weaker_lead():
    names = {name: [name] for name in ("pow", "pow_small", "sum")}
    assert name_similarity({"pow", "pow_recursive"}, names) == {"pow": 1, "pow_small": 1 / 3}


def test_a_tweak_changes_some_choices_and_leaves_the_others():
    def draws(*tweaks):
        choices = Tweaked(1, tweaks)
        first = choices.below(10**9)
        second = choices.below(10**9)
        return first, second

    kept = {tuple(a == b for a, b in zip(draws(), draws(n), strict=True)) for n in range(2, 60)}
    assert kept >= {(True, False), (False, True)}


def test_a_helper_is_aimed_at_through_the_ops_of_its_callers(tmp_path, monkeypatch):
    text = "def helper():\n    return 1\n\ndef lower():\n    return helper(aten.erf)\n"
    (tmp_path / "aimed_helper.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert probes.install(read_aim("aimed_helper.helper"), "/torch/", None).ops == {"erf": 1}


@pytest.mark.parametrize(("gone", "aimed"), [("        b()", "a()"), ("    b()", "c()")])
def test_a_removed_line_is_aimed_at_through_its_own_block(tmp_path, gone, aimed):
    lines = ["     if x:", "         a()", f"-{gone}", "     c()"]
    header = "--- a/torch/f.py\n+++ b/torch/f.py\n@@ -1,4 +1,3 @@\n"
    (diff := tmp_path / "my.diff").write_text(header + "\n".join(lines) + "\n")
    (hunk,) = read_aim(str(diff)).hunks
    assert [hunk.text[n].strip() for n in hunk.changed] == [aimed]


def test_neither_a_buggy_program_nor_one_family_takes_all_the_variants():
    source = AimSource(ResolvedAim(("f:2",)), 1, {}, BlindSource(), corpus())
    source.note(ProgramRequest(1, tweaks=()), reaching("f:2"))
    for tweak in range(20):
        source.note(ProgramRequest(2, tweaks=(tweak,)), reaching("f:2"))
    source.note(ProgramRequest(3, tweaks=()), replace(reaching("f:2"), hits=("a hit",)))
    seeds = Counter(order.seed for order in map(source.request, range(10, 400)) if order)
    assert seeds[1] > seeds[2] / 2 > seeds[3] == 0


def test_the_stores_findings_are_tried_nearest_first_and_one_that_reaches_is_mutated():
    near, far = program("erf"), program("add")
    aim = ResolvedAim(("f:2",), words=frozenset({"erf"}))
    source = AimSource(aim, 1, {}, BlindSource(), corpus(near, far))
    tried = [order for order in map(source.request, range(50)) if order.verbatim]
    assert [order.parent for order in tried] == [near, far]
    source.note(tried[1], replace(reaching("f:2"), program=far))
    later = [order for order in map(source.request, range(100)) if order.parent is far]
    assert len(later) > 40 and not any(order.verbatim for order in later)
