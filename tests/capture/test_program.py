import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import flex_attention

from dtfuzz.capture.files import BadFile
from dtfuzz.capture.loading import CaseFile
from dtfuzz.capture.observe import observe
from dtfuzz.capture.program import capture
from dtfuzz.inputs import runnable
from dtfuzz.program import codec, source
from dtfuzz.program.graph import GradMode, Layout, Role
from dtfuzz.results.verdict import Part


def reloaded(program):
    """Through JSON and source, as a store and a reproducer would take it."""
    names = {}
    exec(source.case_file(codec.loads(codec.dumps(program))), names)
    return CaseFile.of(names)


def same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_transformer_comes_back_with_eagers_bits_forward_and_backward(dtype):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).to(dtype)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    x = torch.randn(2, 5, 16, dtype=dtype, requires_grad=True)
    program = capture(model, (x,))
    assert sum("scaled_dot_product" in op for op in program.ops) == 2
    assert len(program.state) == len(list(model.parameters())) == 24

    case = reloaded(program)
    (y,) = case.inputs("cpu")
    expected, actual = model(x), case.fn(y)
    same_bits(actual, expected)
    incoming = torch.randn_like(expected)
    expected.backward(incoming)
    actual.backward(incoming)
    same_bits(y.grad, x.grad)
    for ours in case.fn.parameters():
        (theirs,) = (p for p in model.parameters() if p.shape == ours.shape and p.equal(ours))
        same_bits(ours.grad, theirs.grad)


def test_a_training_step_holds_its_own_backward_pass_and_update():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=True)

    def step(x):
        loss = model(x).square().mean() + model[0].weight.sum()
        loss.backward()
        optimizer.step()
        return loss.detach()

    program = capture(step, (torch.randn(5, 3),))
    assert not program.backward and "aten._foreach_add_.List" in program.ops
    case = reloaded(program)
    case.fn(*case.inputs("cpu"))
    for tensor in (model[0].weight, model[1].bias, model[1].running_mean):
        held = [*case.fn.buffers(), *filter(torch.is_tensor, vars(case.fn).values())]
        assert any(t.shape == tensor.shape and t.equal(tensor) for t in held)


def test_a_custom_gradient_is_kept():
    class Tripled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.sin())
        backward = staticmethod(lambda ctx, grad: grad * 3)

    case = reloaded(capture(Tripled.apply, (torch.ones(2, requires_grad=True),)))
    assert case.fn(*case.inputs("cpu"))[1].tolist() == [3, 3]


def test_inputs_keep_their_strides_and_share_memory_as_they_did():
    def fn(a, b, image, odd):
        a.mul_(2)
        return a + b, image + 1, odd + 1

    def make():
        pool, image = torch.arange(9.0), torch.arange(24.0).view(1, 2, 3, 4)
        odd = torch.arange(40.0).view(5, 8)[1:4, ::3]
        return pool[:6], pool[3:], image.contiguous(memory_format=torch.channels_last), odd

    program = capture(fn, make())
    assert program.arguments[2].layout is Layout.CHANNELS_LAST
    case = reloaded(program)
    for args in (case.inputs("cpu"), runnable.arguments(program, "cpu")):
        assert [x.stride()[1:] for x in args] == [x.stride()[1:] for x in make()]
        same_bits(case.fn(*args), fn(*make()))


def test_a_large_input_costs_bytes_and_keeps_what_is_not_finite():
    x = torch.randn(2000, 1000) * 3
    x[7, 7] = torch.inf
    program = capture(F.relu, (x,))
    assert len(codec.dumps(program)) < 400
    (made,) = reloaded(program).inputs("cpu")
    assert made[7, 7] == torch.inf and 2.9 < made[8:].std() < 3.1
    same_bits(made, runnable.arguments(program, "cpu")[0])


def test_state_is_observed_and_starts_afresh():
    norm = nn.BatchNorm1d(3)
    program = capture(norm, (torch.randn(4, 3),))
    assert {t.role for t in program.state} == {Role.PARAMETER, Role.BUFFER}
    fn = runnable.caller(program, runnable.load(program, "cpu"))
    first, second = (observe(fn, runnable.arguments(program, "cpu"), True) for _ in range(2))
    same_bits(first, second)
    assert sum(part is Part.GRADIENT for part, _ in first) == 2
    assert any(value.shape == (3,) and value.equal(norm.running_var) for value in first.values())


def test_a_custom_op_is_a_node_by_name():
    @torch.library.custom_op("test_capture::halves", mutates_args=["out"])
    def halves(x: torch.Tensor, out: torch.Tensor, word: str) -> None:
        out.copy_(x / len(word))

    with torch.no_grad():
        program = capture(lambda x, y: halves(x, y, "'\n"), (torch.ones(2), torch.zeros(2)))
    assert not program.is_chain and program.grad_mode is GradMode.NO_GRAD
    assert program.ops == ("test_capture.halves.default",)
    case = reloaded(program)
    case.fn(*(args := case.inputs("cpu")))
    assert args[1].tolist() == [0.5, 0.5]


def test_what_no_program_can_take_is_named():
    with pytest.raises(BadFile, match="sparse"):
        capture(torch.abs, (torch.ones(2).to_sparse(),))


def test_complex_tensors_come_in_as_pairs():
    turns = torch.polar(torch.ones(3), torch.arange(3.0))

    def fn(z):
        return torch.view_as_real(z * turns * 0.3j + torch.tensor([1j, 2, 3]))

    z = torch.randn(2, 3, dtype=torch.complex64)
    case = reloaded(capture(fn, (z,)))
    same_bits(case.fn(*case.inputs("cpu")), fn(z))


def test_flex_attention_is_written_out():
    def fn(q):
        return flex_attention(q, q * 2, q, lambda score, b, h, i, j: score + (i - j) * 0.1)

    q = torch.randn(1, 2, 16, 16)
    case = reloaded(capture(fn, (q,)))
    with torch.compiler.set_stance("force_eager"):
        same_bits(case.fn(*case.inputs("cpu")), fn(q))


def test_inputs_are_described_as_the_call_found_them():
    held = torch.arange(6.0).view(2, 3)

    def fn(x):
        total = torch.tensor(1.0)
        total += held.t_().add_(x.unsqueeze_(1)).sum()
        return total

    program = capture(fn, (torch.ones(3),))
    assert [(t.shape, t.values) for t in program.tensors] == [
        ((3,), (1.0,)),
        ((2, 3), (0.0, 1.0, 2.0, 3.0, 4.0, 5.0)),
    ]
    case = reloaded(program)
    assert case.fn(*case.inputs("cpu")) == 22


def test_an_error_that_the_function_catches_leaves_no_op():
    def fn(x):
        with contextlib.suppress(RuntimeError):
            x.add_(torch.ones(5))
        return x.sin()

    assert capture(fn, (torch.ones(3),)).ops == ("sin",)
