"""No bound is much looser than it need be: each row of the table shows an error of a set size."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from dtfuzz.oracle.bounds import BOUNDS
from tests.oracle.judging import judged, normal

pytestmark = pytest.mark.filterwarnings("ignore")
aten = torch.ops.aten
X = normal(8, 8).abs().clamp(0.1, 1.8) / 2
EPS = torch.finfo(torch.float32).eps
FIRST = torch.zeros(8, 8, dtype=torch.int64)
ONE = torch.tensor(1.0)
FP8 = X.repeat(2, 2).to(torch.float8_e4m3fn)


def attention(x):
    return F.scaled_dot_product_attention(*[x[None, None]] * 3)


# An op for each row, with the relative error that must be seen, in units of fp32's eps.
SEEN = {
    "mul": (lambda x: x * x, 8),
    "reciprocal": (torch.reciprocal, 32),
    "tanh": (torch.tanh, 64),
    "erf": (torch.erf, 128),
    "rsqrt": (torch.rsqrt, 64),
    "erfinv": (torch.erfinv, 64),
    "sin": (torch.sin, 64),
    "exp": (torch.exp, 64),
    "sigmoid": (torch.sigmoid, 128),
    "leaky_relu": (F.leaky_relu, 32),
    "softshrink": (F.softshrink, 64),
    "lerp": (lambda x: x.lerp(x.T, 0.25), 64),
    "addcmul": (lambda x: x.addcmul(x, x), 64),
    "hardsigmoid": (F.hardsigmoid, 64),
    "gelu": (F.gelu, 512),
    "softplus": (F.softplus, 256),
    "logit": (torch.logit, 256),
    "tanh_backward": (lambda x: aten.tanh_backward(x, x), 512),
    "log_sigmoid_backward": (lambda x: aten.log_sigmoid_backward(x, x, (-X).exp()), 512),
    "hardsigmoid_backward": (lambda x: aten.hardsigmoid_backward(x, x), 2048),
    "lgamma": (torch.lgamma, 2048),
    "linspace": (lambda x: torch.linspace(0, 1, 8), 64),
    "mm": (lambda x: x @ x, 128),
    "scatter_add": (lambda x: x.scatter_add(0, FIRST, x), 128),
    "scatter_reduce": (lambda x: x.scatter_reduce(0, FIRST, x, "mean"), 128),
    "prod": (lambda x: x.prod(0), 64),
    "cumprod": (lambda x: x.cumprod(0), 64),
    "upsample_linear1d": (lambda x: F.interpolate(x[None], 11, mode="linear"), 256),
    "glu": (F.glu, 256),
    "_softmax": (lambda x: x.softmax(0), 256),
    "_log_softmax": (lambda x: x.log_softmax(0), 128),
    "_softmax_backward_data": (lambda x: aten._softmax_backward_data(x, x, 0, x.dtype), 2048),
    "var": (lambda x: x.var(0), 256),
    "linalg_cross": (lambda x: x[:, :3].cross(x[:, 3:6], 1), 512),
    "var_mean": (lambda x: torch.var_mean(x, 0)[0], 256),
    "native_layer_norm": (lambda x: F.layer_norm(x, (8,)), 256),
    "native_batch_norm": (lambda x: F.batch_norm(x, None, None, training=True), 256),
    "native_layer_norm_backward": (
        lambda x: aten.native_layer_norm_backward(
            x, x.T, [8], x.mean(1, True), x.std(1, keepdim=True), None, None, [True, False, False]
        )[0],
        32768,
    ),
    "mse_loss": (lambda x: F.mse_loss(x, x.T), 256),
    "mse_loss_backward": (lambda x: aten.mse_loss_backward(x, x, x.T, 0), 64),
    "soft_margin_loss": (lambda x: F.soft_margin_loss(x, x), 2048),
    "binary_cross_entropy_backward": (
        lambda x: aten.binary_cross_entropy_backward(x, x, x.T, None, 0),
        256,
    ),
    "attention": (attention, 256),
    "_scaled_mm": (lambda x: torch._scaled_mm(FP8, FP8.T, ONE, ONE, out_dtype=x.dtype), 16384),
    "linalg_inv_ex": (lambda x: torch.linalg.inv(torch.eye(2) + X[:2, :2] / 4), 256),
}
ONLY_ON_GPUS = ["cudnn_batch_norm_backward"]


def is_seen(fn, error):
    return judged(fn, lambda x: fn(x) * (1 + error * EPS), X, samples=32).is_bug


def test_every_row_has_an_op_here():
    tried = {BOUNDS[name] for name in (*SEEN, *ONLY_ON_GPUS)}
    assert not [name for name, bound in BOUNDS.items() if bound.ulps and bound not in tried]


@pytest.mark.parametrize("name", SEEN)
def test_the_error_is_seen_but_not_by_a_bound_100_times_as_loose(monkeypatch, name):
    assert is_seen(*SEEN[name])
    monkeypatch.setitem(BOUNDS, name, replace(BOUNDS[name], ulps=100 * BOUNDS[name].ulps))
    assert not is_seen(*SEEN[name])
