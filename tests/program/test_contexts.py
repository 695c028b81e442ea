from dataclasses import replace

import pytest
import torch
from torch import fx
from torch.autograd import forward_ad

from dtfuzz.capture.places import interpret
from dtfuzz.dtypes import DType
from dtfuzz.inputs import runnable
from dtfuzz.oracle import exactness
from dtfuzz.program import codec, edit, source
from dtfuzz.program.contexts import Context
from dtfuzz.program.graph import Draw, Node, Program, Recipe, Ref, Tensor

pytestmark = pytest.mark.filterwarnings("ignore")
X, Y = (Tensor(f"x{n}", DType.FP32, (3, 5), recipe=Recipe(Draw.WHOLE, -3, 3, n)) for n in (0, 1))


def product_in(context):
    nodes = (
        Node("t0", "mul", (Ref("x0"), Ref("x1")), context=context),
        Node("t1", "neg", (Ref("t0"),), context=context),
        Node("t2", "add", (Ref("t1"), Ref("x0"))),
    )
    return Program((X, Y), nodes, ("t2",))


@pytest.mark.parametrize("context", Context)
def test_a_case_file_gives_its_body_or_its_derivative(context):
    program, file = product_in(context), {}
    exec(source.case_file(program), file)
    x, y = file["make_inputs"]("cpu")
    derivatives = {Context.GRAD: 2 * x * y * y, Context.JVP: -(x + 1) * y}
    expected = derivatives.get(context, -x * y) + x
    assert torch.equal(runnable.load(program, "cpu")(x, y), expected)
    if context not in (Context.COND, Context.WHILE_LOOP, Context.SCAN):  # Dynamo needs a module
        assert torch.equal(file["fn"](x, y), expected)
    assert codec.loads(codec.dumps(program)) == program and not program.is_chain
    assert edit.without_regions(program) == product_in(None)


def test_exactness_is_that_of_what_the_context_computes():
    large = replace(Y, recipe=Recipe(Draw.WHOLE, 3000, 4000, 0))
    assert exactness.is_exact(replace(product_in(Context.SCAN), inputs=(X, large)))
    assert not exactness.is_exact(replace(product_in(Context.GRAD), inputs=(X, large)))


def test_a_released_store_flags_its_checkpoints():
    text = codec.dumps(product_in(Context.CHECKPOINT))
    flagged = text.replace('"context":"checkpoint"', '"checkpoint":true')
    assert flagged != text and codec.loads(flagged) == product_in(Context.CHECKPOINT)


def test_an_error_inside_a_graphs_transform_leaves_it():
    graphs = []

    def keep(graph, inputs):
        graphs.append(graph)
        return graph

    def tangent(x, y):
        return torch.func.jvp(lambda x: x * y, (x,), (x,))[1]

    x = torch.ones(3)
    torch.compile(tangent, backend=keep, fullgraph=True)(x, 2 * x)
    assert isinstance(graphs[0], fx.GraphModule)
    with pytest.raises(RuntimeError):
        interpret(graphs[0], x, torch.ones(4))
    with forward_ad.dual_level():
        assert torch.ones(3).requires_grad_().requires_grad
