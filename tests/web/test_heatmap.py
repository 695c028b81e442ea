"""Gaps, impossible cells, and the table that tells them apart, which running this file writes."""

import warnings
from dataclasses import replace

from dtfuzz.coverage.cells import cells
from dtfuzz.dtypes import ARITHMETIC, DType
from dtfuzz.generate import graphs
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.guide import Guide
from dtfuzz.inputs import runnable
from dtfuzz.ops import CATALOGUE, FAMILIES
from dtfuzz.program import names
from dtfuzz.program.scope import make_scope
from dtfuzz.results.triggers import types_of
from dtfuzz.store.progress import Pair
from dtfuzz.web import heatmap

DRAWS = 6  # for each mix of dtypes; the generator itself makes many tries in each


def reachable(op, dtype):
    """Whether the generator finds a call that eager accepts, with this dtype alone or mixed."""
    for others in ((), (DType.FP32,), (DType.INT64,)):
        scope = make_scope([op], dtypes=[dtype, *others], modes=["forward"])
        scope = replace(scope, ops=(op,))
        for seed in range(DRAWS):
            with warnings.catch_warnings(action="ignore"):
                program = graphs.generate(Seeded(seed), scope, Guide(scope, None), 1, min_ops=1)
                if program is None:
                    break
                tensors = {t.name: t for t in program.tensors} | runnable.intermediates(program)
            if any(c.startswith(f"{op}|{dtype}|") for c in cells(program, types_of(tensors))):
                return True
    return False


def refused(op):
    return [dtype for dtype in ARITHMETIC if not reachable(op, dtype)]


def test_the_table_says_what_eager_does():
    assert heatmap.refused().keys() <= CATALOGUE.keys()
    for op in ("bitwise_not", "softmax", "add"):
        assert heatmap.refused().get(op, []) == refused(op)
    assert "fp32" in heatmap.refused()["bitwise_not"]


def test_families_are_ranked_by_their_gaps_and_an_impossible_cell_is_no_gap():
    def tried(family):
        pairs = ((op, dtype) for op in FAMILIES[family] for dtype in ARITHMETIC)
        possible = {(names.plain(op), d) for op, d in pairs if d not in refusals.get(op, ())}
        return [Pair(op, dtype, 1, 0) for op, dtype in sorted(possible)]

    refusals = heatmap.refused()
    *_, last = division = tried("division")
    ranked = heatmap.of_search([*tried("bitwise"), *division[:-1]], {})
    assert [(f.name, f.gaps) for f in ranked[-2:]] == [("division", 1), ("bitwise", 0)]
    assert ranked[-2].emptiest(3) == [last.op]
    assert ranked[-1].possible < len(ranked[-1].rows) * len(ARITHMETIC)


def test_every_row_that_has_gaps_can_be_asked_for():
    rows = [row.op for family in heatmap.of_search([], {}) for row in family.rows]
    assert {names.plain(op) for op in names.resolve(rows)} == set(rows)


def test_a_cell_that_another_device_has_run_is_not_impossible():
    families = heatmap.of_search([Pair("bitwise_not", "fp32", 2, 0)], {})
    (row,) = (row for family in families for row in family.rows if row.op == "bitwise_not")
    assert [s.dtype for s in row.squares if s.look == "impossible"] == ["bf16", "fp16", "fp64"]


if __name__ == "__main__":
    rows = ([op, *refused(op)] for op in CATALOGUE)
    heatmap.REFUSED.write_text("".join(" ".join(row) + "\n" for row in rows if row[1:]))
