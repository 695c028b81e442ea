from collections import Counter

import pytest

from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.guide import Guide
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Trigger
from dtfuzz.results.outcome import KnownFindings
from dtfuzz.results.verdict import Kind

KNOWN = KnownFindings(triggers=((Trigger("cpu", Kind.VALUE, "sin", (), False, frozenset()), "a"),))


@pytest.mark.parametrize(
    ("knowledge", "target", "share"),
    [(KNOWN, "cpu", 1 / 3), (KNOWN, "cuda", 1 / 2), (None, "cpu", 1 / 2)],
)
def test_a_named_op_comes_up_less_often_once_it_has_a_finding(knowledge, target, share):
    guide, choices = Guide(make_scope(ops=["sin", "cos"]), knowledge, (target,)), Seeded(1)
    drawn = Counter(guide.required_op(choices) for _ in range(2000))
    assert drawn["sin"] / 2000 == pytest.approx(share, abs=0.04)
