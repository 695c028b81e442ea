import pytest

from dtfuzz.errors import UserError
from dtfuzz.ops import CATALOGUE, FAMILIES
from dtfuzz.program.names import resolve
from dtfuzz.program.scope import make_scope


def test_every_name_means_one_thing():
    assert len(CATALOGUE) == sum(map(len, FAMILIES.values())) >= 250
    assert CATALOGUE.keys().isdisjoint(FAMILIES)


def test_another_spelling_has_the_same_number_of_slots():
    for op in filter(lambda op: op.same_as, CATALOGUE.values()):
        assert len(op.slots) == len(CATALOGUE[op.same_as].slots)


def test_names_are_exact_and_a_near_miss_gets_a_hint():
    assert resolve(["remainder"]) == ("remainder",)
    assert "fmod" in resolve(["division"])
    with pytest.raises(UserError, match="did you mean remainder"):
        resolve(["remaindr"])


def test_skipping_an_op_skips_its_operator():
    assert "remainder_operator" not in make_scope(skip_ops=["remainder"]).ops
    with pytest.raises(UserError, match="leaves no op"):
        make_scope(ops=["fmod"], skip_ops=["division"])
