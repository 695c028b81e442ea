import json

import pytest

from dtfuzz.program import codec
from dtfuzz.program.graph import Literal
from dtfuzz.program.validate import InvalidProgram
from tests.generated import programs

GOOD = {
    "inputs": [{"name": "x0", "dtype": "bf16", "shape": [2], "values": [1.5, "nan"]}],
    "nodes": [{"name": "t0", "op": "gelu", "args": [{"ref": "x0"}, {"text": "tanh"}]}],
    "outputs": ["t0"],
}


def test_generated_programs_survive_a_round_trip():
    for program in programs(150):
        assert repr(codec.loads(codec.dumps(program))) == repr(program)


def test_zeros_of_different_types_are_different_literals():
    assert len({Literal(0), Literal(0.0), Literal(-0.0), Literal(False)}) == 4


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('"t0"', '"t0; import os"', "not a letter followed by a number"),
        ('"gelu"', '"system"', "not in the catalogue"),
        ('"tanh"', "\"'); print('\"", "gelu takes no"),
        ('{"ref": "x0"}', '{"ref": "x1"}', "not defined"),
        ("[2]", "[99999, 99999]", "elements"),
        ("[2]", '["2"]', "not of type int"),
        ('"nan"', '"open()"', "not a number"),
        ('"bf16"', '"bf17"', "DType"),
        ('"outputs"', '"results"', "outputs"),
    ],
)
def test_a_program_is_only_ever_data(old, new, problem):
    assert codec.loads(json.dumps(GOOD)).ops == ("gelu",)
    with pytest.raises(InvalidProgram, match=problem):
        codec.loads(json.dumps(GOOD).replace(old, new))
