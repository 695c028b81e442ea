from dataclasses import replace

import pytest

from dtfuzz.errors import UserError
from dtfuzz.program.scope import make_scope
from dtfuzz.recheck.gate import Gate, still_open
from dtfuzz.results.verdict import Blame
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.store.filing import id_of
from tests.cli.invoke import dtfuzz
from tests.report.planted import PLANTED
from tests.store.samples import campaign, case, finding, judgement, program

CONFIG = WorkerConfig((), make_scope(), setup=PLANTED)


def test_a_finding_fails_the_gate_until_it_is_accepted_and_again_when_it_is_back(tmp_path):
    db = tmp_path / "db"
    campaign(db, case("a"), case("b"), case("c", target="cuda"))
    campaign(db)
    assert set(still_open(db, ["cpu"])) == {id_of("a"), id_of("b")}
    dtfuzz("triage", "mark", id_of("a"), "fixed", "--db", db)
    assert dtfuzz("triage", "accept", "--db", db).out == "Accepted 2 findings\n"
    campaign(db, case("a"), case("b"))
    assert still_open(db, ["cpu", "cuda:1"]) == [id_of("a")]


def test_a_back_end_as_the_baseline_tells_whose_findings_they_are(tmp_path):
    db, everywhere = tmp_path / "db", judgement(blame=Blame.EAGER, low=7.0, high=8.0)
    cases = {
        "earlier": case("earlier", target="plus_one:cpu"),
        "accepted": case("accepted", target="plus_one:cpu"),
        "mended": case("mended", target="aot_eager:cpu"),
        "inherited": case("inherited", target="plus_one:cpu", judgement=everywhere),
        "widened": case("widened", target="plus_one:cpu", judgement=everywhere),
        "elsewhere": case("elsewhere", target="plus_one:no_such_device"),
    }
    campaign(db, *cases.values())
    for name in ("accepted", "widened"):
        dtfuzz("triage", "mark", id_of(name), "confirmed", "--db", db)
    own = replace(cases["accepted"], program=program(scalar=3.0))
    fresh = {id_of("accepted"): [own], id_of("widened"): [own]}
    new, *others = Gate("eager", CONFIG, True).compare(db, still_open(db, ()), fresh)
    assert set(new) == {id_of("earlier"), id_of("widened")}
    assert others == [[id_of("inherited")], [id_of("elsewhere")]]
    assert finding(db, id_of("widened")).summary.status == "open"


def test_a_baseline_that_is_nothing_is_refused():
    with pytest.raises(UserError, match="not a Python interpreter, nor a back end"):
        Gate("no/such", CONFIG, True)
