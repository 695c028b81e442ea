from unittest.mock import patch

import pytest
import torch
from torch._dynamo.utils import counters

from dtfuzz.results.target import TargetName
from dtfuzz.targets.base import Unit, Unsupported
from dtfuzz.targets.dynamo import DynamoTarget, explain, failure_from


@pytest.mark.parametrize(
    "view", [lambda x: x.unfold(0, 3, 2)[1], lambda x: x[:-1].as_strided((1,), (2,))]
)
def test_a_write_that_torch_says_it_cannot_compile_is_no_bug(view):
    target = DynamoTarget(TargetName("aot_eager", "cpu"), patches_compiler=False)
    with pytest.raises(Unsupported, match="functionaliz"):
        target.lower(Unit(lambda x: view(x).add_(1).sum(), [(torch.ones(8),)]))


def test_an_error_in_one_of_torchs_helpers_names_the_caller_too():
    graph = torch.fx.Graph()
    graph.output(graph.call_function(torch.utils.data.default_collate, ([None],)))
    with pytest.raises(TypeError) as raised:
        torch.fx.Interpreter(torch.fx.GraphModule({}, graph)).run()
    raiser, caller = failure_from(raised.value).frame.split(", called by ")
    assert raiser.startswith("utils/data/") and caller == "fx/interpreter.py:call_function"


def test_only_a_vendors_back_end_may_decline_and_only_while_compiling():
    def give_up(*args):
        raise NotImplementedError("no such op")

    def verdict(backend):
        torch.compiler.reset()
        with pytest.raises(Exception, match="no such op") as raised:
            torch.compile(lambda x: x + 1, backend=backend)(torch.ones(2))
        return explain(raised.value).verdict

    assert verdict(give_up) == "unjudged"
    assert verdict(lambda graph, examples: give_up) == "bug"
    with patch("torch._functorch.aot_autograd.create_aot_state", give_up):
        assert verdict("aot_eager") == "bug"


def test_a_branch_on_a_value_under_fullgraph_is_no_bug():
    target = DynamoTarget(TargetName("eager", "cpu"), patches_compiler=False)
    unit = Unit(lambda x: x + 1 if x.any().item() else x, [(torch.ones(2),)], fullgraph=True)
    with pytest.raises(Unsupported):
        target.lower(unit)


def test_a_float_that_one_program_specialises_stays_symbolic_in_the_next():
    def graphs(fn):
        target = DynamoTarget(TargetName("aot_eager", "cpu"), patches_compiler=False)
        before = counters["stats"]["unique_graphs"]
        target.lower(Unit(fn, [(torch.ones(3), 1.5), (torch.ones(3), 2.5)], dynamic=True))
        return counters["stats"]["unique_graphs"] - before

    alone = graphs(lambda x, s: x * s)
    assert graphs(lambda x, s: torch.nn.functional.leaky_relu(x, s)) > alone
    assert graphs(lambda x, s: s * x) == alone
