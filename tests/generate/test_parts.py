import torch

from dtfuzz.generate.parts import parts
from dtfuzz.program import source
from dtfuzz.targets.decompose import decomposed_calls


def spelt(fn, *args):
    return {source.expression(part.nodes[0]) for part in parts(decomposed_calls(fn, args))}


def test_a_composite_op_comes_apart_into_ops_of_the_catalogue():
    x = torch.ones(2, 3)
    assert "torch.expm1(x0)" in spelt(lambda x: torch.nn.functional.elu(x), x)
    assert "torch.var(x0, 1, correction=0)" in spelt(lambda x: x.std(1, correction=0), x)
    assert "torch.amin(x0, 0, False)" in spelt(lambda x: tuple(x.aminmax()), x)
