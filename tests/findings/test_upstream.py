import json
import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from dtfuzz.dtypes import DType
from dtfuzz.findings import upstream
from dtfuzz.program.graph import Literal, Node, Program, Ref, Tensor
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Setup
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.store.writer import CampaignWriter
from dtfuzz.workers.jobs import ReduceJob
from dtfuzz.workers.worker import Worker
from tests.store import samples

TABLE = json.loads(Path(upstream.__file__).with_name("upstream.json").read_text())
# Another bug of an op that has a report: `any` of uint8 has the wrong dtype, and now a wrong value.
PATCH = """
import torch
from torch._inductor.lowering import lowerings

aten, right = torch.ops.aten, lowerings[torch.ops.aten.any.default]
lowerings[aten.any.default] = lambda x: lowerings[aten.logical_not.default](right(x))
"""


def test_every_report_has_a_case_and_signatures_of_its_own():
    seeds = Path(__file__).parents[2] / "seeds"
    cases = [path.read_text() for path in seeds.rglob("*.py")]
    cases += [f"pytorch/pytorch#{path.stem}" for path in seeds.rglob("*.json")]
    assert all(re.fullmatch(r"pytorch/\w+#\d+", report) for report in TABLE)
    assert [report for report in TABLE if report not in " ".join(cases)] == []
    signatures = [signature for own in TABLE.values() for signature in own["signatures"]]
    assert len(set(signatures)) == len(signatures) > len(TABLE)


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="a bug of torch 2.13")
def test_a_reported_bug_is_known_in_another_spelling_and_a_patchs_own_bug_is_not():
    def program(dtype, op, *args):
        x = Tensor("x0", dtype, (3, 5), (1, 0, 1))
        return Program((x,), (Node("t0", op, (Ref("x0"), *map(Literal, args))),), ("t0",))

    programs = [program(DType.UINT8, "any", 1, True), program(DType.BOOL, "any_all")]
    config = WorkerConfig(("cpu",), make_scope(), setup=Setup("f.py", PATCH), coverage=False)
    with closing(Worker(config, 0)) as worker:
        worker.start()
        hits = [outcome.result.hits[0] for outcome in worker.ask("cpu", programs)]
        resolutions = worker.run(ReduceJob(tuple(enumerate(hits)))).resolutions
    reports = {each.hit_id: each.cases[-1][0].upstream for each in resolutions}
    assert reports == {0: "pytorch/pytorch#198081", 1: None}, "run `make reports`"


def test_stored_findings_learn_of_reports_unless_a_patch_may_be_their_cause(tmp_path):
    alive = [(r, entry["signatures"]) for r, entry in TABLE.items() if not entry["passes_from"]]
    (report, own), (_, others) = alive[:2]
    known, db = replace(samples.case(), signatures=(own[0],)), tmp_path / "a.db"
    patched = replace(samples.ENVIRONMENT, setup="patch.py", setup_digest="1")
    first, _ = samples.campaign(db, known, samples.case())
    samples.campaign(db, replace(known, signatures=(others[0],)), environment=patched)
    with CampaignWriter(db) as writer:
        writer.link_reports(upstream.report_of)
    linked = {found.id: found.upstream for found in samples.listed(db) if found.upstream}
    assert linked == {first.finding_id: report}


@pytest.mark.parametrize(
    ("target", "version", "is_known"),
    [
        ("cpu", "2.13.0+cpu", True),
        ("cpu", "2.16.0+cu132", False),
        ("cpu", "2.17.0a0+git1234567", False),
        ("cuda", "2.16.0+cu132", True),
    ],
)
def test_a_report_labels_nothing_where_its_own_case_passes(target, version, is_known):
    fixed = {"cpu": "2.16.0"}
    report, entry = next(item for item in TABLE.items() if item[1]["passes_from"] == fixed)
    found = upstream.report_of(entry["signatures"], target, version)
    assert found == (report if is_known else None)
