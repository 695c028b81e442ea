import re
from dataclasses import replace

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.findings.naming import make_case
from dtfuzz.findings.upstream import KnownBug, known_bugs, report_of
from dtfuzz.ops import op_of
from dtfuzz.results.finding import Diagnosis
from dtfuzz.results.verdict import Culprit, Kind, bug
from dtfuzz.store.writer import CampaignWriter
from tests.findings.test_naming import failure_of
from tests.store import samples


def test_every_entry_is_spelt_as_cases_are():
    for entry in known_bugs():
        assert re.fullmatch(r"pytorch/\w+#\d+", entry.report)
        assert all(Kind(kind) for kind in entry.kinds.split())
        assert all(DType(dtype) for dtype in entry.dtypes.split())
        assert all(op_of(op).same_as is None for op in entry.ops.split())
        assert re.compile(entry.culprit) and re.compile(entry.shows)


def test_an_ops_name_is_not_enough_for_an_entry():
    with pytest.raises(ValueError, match="more of its case"):
        KnownBug("pytorch/pytorch#1", "`sum` is wrong.", "value", ops="sum")


def test_another_bug_of_a_reported_op_is_new():
    def report(*more, dtype=DType.UINT8, kind=Kind.DTYPE, target="cpu"):
        failure = failure_of(("any", 0, False), *more, dtype=dtype, judgement=bug(kind, "wrong"))
        return report_of(make_case(target, failure, None))

    assert report() == report(("neg",)) == "pytorch/pytorch#198081"
    others = report(dtype=DType.INT8), report(kind=Kind.VALUE), report(("abs",))
    assert set(others) == {report(target="helion:cuda")} == {None}


def test_a_pass_is_known_by_what_it_changed_whatever_ops_led_to_it():
    case = make_case("cpu", failure_of(("exp",)), None)

    def report(change):
        found = Diagnosis(Culprit("joint", "remove_noop_ops"), change=change)
        return report_of(replace(case, diagnosis=found))

    assert report("on aten.copy") == "pytorch/pytorch#198131"
    assert report("on aten.pow") is report_of(case) is None


def test_stored_findings_learn_of_reports_unless_a_patch_may_be_their_cause(tmp_path):
    failure = failure_of(("any", 0, False), dtype=DType.UINT8, judgement=bug(Kind.DTYPE, "wrong"))
    known, db = make_case("cpu", failure, None), tmp_path / "a.db"
    patched = replace(samples.ENVIRONMENT, setup="patch.py", setup_digest="1")
    first, _ = samples.campaign(db, known, samples.case())
    samples.campaign(db, replace(known, signatures=("other",)), environment=patched)
    with CampaignWriter(db) as writer:
        writer.link_reports(report_of)
    linked = {found.id: found.upstream for found in samples.listed(db) if found.upstream}
    assert linked == {first.finding_id: "pytorch/pytorch#198081"}
