"""A bf16 model that is too deep to judge end to end, under the real compiler."""

import pytest
import torch
from torch import nn
from torch._inductor import config, decomposition, lowering
from torch._inductor.scheduler import Scheduler
from torch.fx.experimental import proxy_tensor

import dtfuzz
from dtfuzz.oracle import method
from dtfuzz.targets import taps


class Norm(nn.Module):
    def forward(self, x):
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


class Shifted(nn.Module):
    def forward(self, x):
        return x + 1.7


def checked(*last):
    torch.manual_seed(0)
    layers = (nn.Sequential(nn.Linear(64, 64), Norm(), nn.ReLU()) for _ in range(5))
    model = nn.Sequential(*layers, *last).bfloat16()
    with torch.no_grad():
        return dtfuzz.check(model, torch.randn(32, 64).bfloat16())


def test_a_healthy_model_is_rounding_and_an_unrounded_scalar_only_a_remark():
    result = checked(nn.GELU(), Norm(), Shifted())
    assert result.verdict == "rounding", result
    assert 0 < result.resolution < 0.02
    if torch.__version__.startswith("2.13."):
        (remark,) = result.remarks
        assert remark.startswith(f"add at {__file__}:")


def test_a_lowering_that_is_two_percent_off_is_named_with_its_module(monkeypatch):
    op = torch.ops.aten.rsqrt.default
    sound = lowering.lowerings[op]
    monkeypatch.setitem(lowering.lowerings, op, lambda x: lowering.mul(sound(x), 1.02))
    result = checked()
    assert (result.verdict, result.op, result.module) == ("bug", "rsqrt", "0.1"), result
    assert (result.culprit.stage, result.culprit.name) == ("lowering", "aten.rsqrt")


def test_a_pass_that_changes_the_meaning_is_named():
    def rewrite(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor):
            node.args = (node.args[0], 1e-3)

    with config.patch(post_grad_custom_post_pass=rewrite):
        result = checked()
    assert (result.verdict, result.op) == ("bug", "add"), result
    assert (result.culprit.stage, result.culprit.name) == (
        "post-grad",
        "post_grad_custom_post_pass",
    )


def test_dynamo_compiles_nothing_of_ours_around_a_backward_pass():
    weight, files = torch.ones(4, 4, requires_grad=True), set()

    def step(x):
        (x @ weight).sin().sum().backward()

    hook = torch._dynamo.convert_frame.register_bytecode_hook(
        lambda code, _: files.add(code.co_filename)
    )
    with hook:
        result = dtfuzz.check(step, torch.ones(4, 4), "aot_eager:cpu")
    assert (result.verdict, files) == ("match", {__file__})


def test_a_gradient_that_is_zero_for_a_constant_incoming_one_is_still_checked(monkeypatch):
    op = torch.ops.aten._softmax_backward_data.default
    sound = decomposition.decompositions[op]
    monkeypatch.setitem(decomposition.decompositions, op, lambda *args: sound(*args) * 1.02)
    monkeypatch.setattr(method, "SHORT_CALLS", -1)
    monkeypatch.setattr(decomposition, "fast_random_decomps", lambda: decomposition.decompositions)
    x = torch.randn(8, 32).bfloat16().requires_grad_()
    result = dtfuzz.check(lambda x: x.softmax(-1), x)
    assert (result.verdict, result.op) == ("bug", "_softmax_backward_data"), result


@pytest.mark.parametrize(("stable", "verdict"), [(False, "rounding"), (True, "bug")])
def test_equal_elements_may_be_sorted_in_any_order(monkeypatch, stable, verdict):
    def from_the_end(x, **options):
        values, order = sound(lowering.rev(x, [0]), **options)
        return values, lowering.sub(lowering.full_like(order, 63), order)

    def fn(experts, x):
        return x[experts.sort(stable=stable).indices] * 2

    sound = lowering.lowerings[torch.ops.aten.sort.stable]
    for op in (torch.ops.aten.sort.default, torch.ops.aten.sort.stable):
        monkeypatch.setitem(lowering.lowerings, op, from_the_end)
    monkeypatch.setattr(method, "SHORT_CALLS", -1)
    result = dtfuzz.check(fn, (torch.arange(64) % 4, torch.randn(64, 8)))
    assert result.verdict == verdict, result


def test_a_kernel_that_fails_only_with_our_store_of_its_draws_is_no_bug(monkeypatch):
    def codegen(scheduler, sound=Scheduler.codegen):
        if taps._state.draws:
            raise RuntimeError("one store too many")
        sound(scheduler)

    monkeypatch.setattr(Scheduler, "codegen", codegen)
    result = dtfuzz.check(lambda x: (x + torch.rand_like(x)).sin(), torch.randn(64))
    assert result.verdict == "rounding", result
    assert "could not show their random draws" in result.remarks[0]


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="a bug of that version")
def test_a_backward_pass_that_draws_a_new_dropout_mask_is_a_bug():
    inputs = torch.randn(16, 24), torch.randn(24, 32, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=0.0):
        result = dtfuzz.check(lambda x, w: nn.functional.dropout(x @ w, 0.5), inputs)
    assert (result.verdict, result.where) == ("bug", "a random draw in the backward pass")


@pytest.mark.parametrize(("is_kept", "verdict"), [(True, "rounding"), (False, "bug")])
def test_emulated_casts_round_each_op_but_not_its_decomposition(monkeypatch, is_kept, verdict):
    def fn(x, mask):
        y = torch.ops.aten.native_dropout_backward(x, mask, 1 / 0.9)
        for _ in range(6):
            x = (x * 3).sin() + x
        return x, y * 3, x.float().exp().sum(0)

    if not is_kept:
        monkeypatch.setattr(proxy_tensor, "_maybe_record_pointwise_barrier", lambda *args: None)
    monkeypatch.setattr(method, "SHORT_CALLS", -1)
    inputs = torch.linspace(-1, 1, 4096).view(64, 64).bfloat16(), torch.ones(64, 64).bool()
    result = dtfuzz.check(fn, inputs, options={"emulate_precision_casts": True})
    assert result.verdict == verdict, result


def test_a_quantised_value_is_judged_even_at_the_top_of_its_range(monkeypatch):
    op = torch.ops.aten.clamp_max.default
    sound = lowering.lowerings[op]
    monkeypatch.setitem(lowering.lowerings, op, lambda x, top: sound(x, top - 1))
    monkeypatch.setattr(method, "SHORT_CALLS", -1)
    x = torch.arange(-64.0, 64)
    result = dtfuzz.check(lambda x: (x * 4.1).round().clamp(-128, 127).to(torch.int8), x)
    assert (result.verdict, result.evidence.eager) == ("bug", 127), result


def test_results_that_may_hang_on_a_tie_are_no_bug_end_to_end(monkeypatch):
    @torch._dynamo.register_backend
    def last_tie_first(graph, _):
        def run(x):
            *values, order = graph(x.flip(0))
            return *values, 63 - order

        return run

    monkeypatch.setattr(method, "SHORT_CALLS", -1)
    result = dtfuzz.check(lambda x: x.sort().indices, torch.arange(64) % 4, "last_tie_first:cpu")
    assert result.verdict == "unjudged" and "equal elements" in result.reason, result


def test_a_library_kernel_gets_its_layout_from_a_buffer_that_has_another(monkeypatch):
    @torch.library.custom_op("depth_tests::doubled_rows", mutates_args=())
    def doubled_rows(x: torch.Tensor) -> torch.Tensor:
        if x.stride(-1) != 1:
            raise RuntimeError("the last stride must be 1")
        return x * 2

    doubled_rows.register_fake(torch.empty_like)
    monkeypatch.setattr(method, "SHORT_CALLS", -1)
    convolution = nn.Conv2d(8, 8, 1)
    with torch.no_grad():
        x = torch.randn(2, 8, 4, 4)
        result = dtfuzz.check(lambda x: (doubled_rows(convolution(x)).sin() * 1.1).sum(1), x)
    assert (result.verdict, result.remarks) == ("rounding", ()), result
