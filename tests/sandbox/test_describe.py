from dataclasses import replace

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Draw, Literal, Node, Program, Recipe, Ref, Tensor
from dtfuzz.sandbox.describe import respelt


def test_a_call_of_torchs_function_is_respelt_only_if_the_catalogue_has_it():
    x = Tensor("x0", DType.BF16, (3, 4), recipe=Recipe(Draw.NORMAL, 0, 1, 0))
    call = Program(
        (x,), (Node("t0", "torch.triu", (Ref("x0"), Literal(1))),), ("t0",), dynamic=True
    )
    (chain,) = respelt(call)
    assert (chain.ops, chain.dynamic, len(chain.tensors[0].values)) == (("triu",), True, 12)
    assert not respelt(replace(call, nodes=(Node("t0", "torch.cov", (Ref("x0"),)),)))
