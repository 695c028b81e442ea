import torch

from dtfuzz.generate.parts import parts
from dtfuzz.program import source
from dtfuzz.targets.decompose import after_dynamo, decomposed_calls


def spelt(fn, *args):
    found = parts(decomposed_calls(*after_dynamo(fn, args)))
    return {source.expression(part.nodes[0]) for part in found}


def test_a_composite_op_comes_apart_into_ops_of_the_catalogue():
    x = torch.ones(2, 3)
    assert "torch.expm1(x0)" in spelt(lambda x: torch.nn.functional.elu(x), x)
    assert "torch.var(x0, 1, correction=0)" in spelt(lambda x: x.std(1, correction=0), x)
    assert "torch.amin(x0, 0, False)" in spelt(lambda x: tuple(x.aminmax()), x)


def test_options_and_several_results_name_the_right_entries():
    x = torch.ones(3)
    floored = spelt(lambda x: torch.div(x, x, rounding_mode="floor"), x)
    assert floored == {"torch.floor_divide(x0, x1)"}
    assert "torch.frexp(x0).exponent" in spelt(lambda x: x.frexp().mantissa, x)


def test_an_op_that_dynamo_takes_apart_is_seen_as_dynamo_leaves_it():
    def fn(x):
        return torch.addcdiv(x, x, x, value=0)

    graphs = []
    torch.compile(fn, backend=lambda graph, inputs: graphs.append(graph) or graph)(torch.ones(3))
    traced, _ = after_dynamo(fn, (torch.ones(3),))
    assert traced.code == graphs[0].code


def test_what_dynamo_cannot_trace_whole_is_still_taken_apart():
    def fn(x):
        torch._dynamo.graph_break()
        return torch.nn.functional.elu(x)

    assert "torch.expm1(x0)" in spelt(fn, torch.ones(3))


def test_a_call_that_only_works_out_a_shape_is_no_part():
    assert not parts([("sin", (torch.ones(3, device="meta"),), {})])
    assert parts([("sin", (torch.ones(3),), {})])
