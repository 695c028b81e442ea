"""No verdict hangs on an op having an entry in the table of bounds."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import flex_attention

from tests.oracle.judging import in_fp32, judged, normal

pytestmark = pytest.mark.filterwarnings("ignore")
X = normal(8, 8)


@torch.library.custom_op("dtfuzz_oracle::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    assert x.dtype is not torch.float64
    return x * 3


@torch.library.custom_op("dtfuzz_oracle::triple_into", mutates_args=["out"])
def triple_into(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x * 3)


def written_by_a_custom_op(x):
    triple_into(x, out := torch.empty_like(x))
    return out


def foreach_step(x):
    state = [x.clone(), x[0].clone()]
    torch._foreach_lerp_(state, [x * 2, x[1]], 0.25)
    torch._foreach_addcmul_(state, [x, x[2]], [x, x[3]], 0.5)
    return torch._foreach_div(state, [2.0, 4.0])[0] * torch._foreach_norm(state)[1]


def fused_adam(x):
    weights, first, second = x.clone(), torch.zeros_like(x), torch.ones_like(x)
    options = {"lr": 0.5, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.0, "eps": 1e-8}
    state = [first], [second], [], [torch.tensor(1.0)]
    torch._fused_adam_([weights], [x * x], *state, **options, amsgrad=False, maximize=False)
    return weights


def looped(x):
    start = torch.tensor(0), x
    return torch.while_loop(lambda n, x: n < 3, lambda n, x: (n + 1, x.sin() * 2), start)[1]


def flex(x):
    x = x.repeat(1, 2)[None, None]
    return flex_attention(x, x, x, score_mod=lambda score, b, h, q, k: score + (q - k) / 4)


FUNCTIONS = {
    "custom": triple,
    "custom that writes": written_by_a_custom_op,
    "foreach": foreach_step,
    "fused optimizer": fused_adam,
    "while_loop": looped,
    "flex_attention": flex,
    "unlisted pointwise": torch.special.airy_ai,
    "unlisted": lambda x: torch.linalg.matrix_exp(x / 4),
    "complex": lambda x: torch.fft.irfft(torch.fft.rfft(x).conj() * 1j),
    "complex result": lambda x: torch.view_as_complex(x.view(8, 4, 2)) ** 2,
    "with positions": lambda x: F.embedding_bag(torch.tensor([[1, 2], [5, 0]]), x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_is_judged_on_operands_that_rounding_may_change(name):
    def fn(x):
        return FUNCTIONS[name](x.exp().log())

    def compiled(factor):
        return lambda x: FUNCTIONS[name](x) * factor

    with torch.compiler.set_stance("force_eager"):
        assert judged(fn, compiled(1), X, samples=32).verdict == "rounding"
        assert judged(fn, compiled(1.02), X, samples=32).kind == "value"


def test_a_custom_op_in_bf16_may_get_an_operand_that_was_kept_in_fp32():
    def operand(x):
        return x * x - x

    sides = lambda x: triple(operand(x)), lambda x: triple(in_fp32(operand)(x))
    assert judged(*sides, X.bfloat16(), samples=32).verdict == "rounding"


def test_a_foreach_op_is_as_sharply_judged_as_its_plain_op():
    def off(x):
        return x * (3 + 3e-5), x[0] * 3

    assert judged(lambda x: torch._foreach_mul([x, x[0]], 3), off, X).is_bug
