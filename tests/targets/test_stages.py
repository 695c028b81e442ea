import torch
from torch import fx

from dtfuzz.targets.stages import snapshot


def test_a_graph_that_a_pass_left_unsorted_is_copied_in_order_and_left_as_it_is():
    module = fx.symbolic_trace(lambda x: x.neg().abs() + 1)
    x, neg, absolute, add, output = module.graph.nodes
    add.append(neg)
    assert snapshot(module)(torch.tensor(2)) == 3
    assert list(module.graph.nodes) == [x, absolute, add, neg, output]
