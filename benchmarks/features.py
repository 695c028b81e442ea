"""Small functions that each use one thing which real models do, and which a judge may trip over."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

FEATURES = {}
BF16 = torch.bfloat16


def feature(only_on=None, **settings):
    def register(build):
        FEATURES[build.__name__] = build, only_on, settings
        return build

    return register


def normal(*shape, dtype=BF16, learns=False):
    return torch.randn(shape, dtype=dtype).requires_grad_(learns)


def block(dtype=BF16, dropout=0.0):
    return nn.TransformerEncoderLayer(64, 4, 128, dropout, "gelu", batch_first=True, dtype=dtype)


def _attention(backend, dropout=0.0, masks=False):
    def fn(q, k, v, bias):
        with sdpa_kernel(backend):
            mask = bias.tanh() if masks else None
            return F.scaled_dot_product_attention(q * k + v, k, v, mask, dropout, not masks).sin()

    tensors = [normal(2, 4, 40, 64, learns=True) for _ in range(3)]
    return fn, (*tensors, normal(2, 4, 40, 40))


@feature()
def flash_attention():
    return _attention(SDPBackend.FLASH_ATTENTION)


@feature("cuda")
def flash_attention_with_dropout():
    return _attention(SDPBackend.FLASH_ATTENTION, dropout=0.2)


@feature("cuda")
def efficient_attention():
    return _attention(SDPBackend.EFFICIENT_ATTENTION, masks=True)


@feature("cuda")
def cudnn_attention():
    return _attention(SDPBackend.CUDNN_ATTENTION, masks=True)


@feature()
def written_out_attention():
    def fn(q, k, v):
        return F.dropout((q @ k.transpose(-2, -1)).div(8.0).softmax(-1), 0.1) @ v

    return fn, tuple(normal(2, 4, 32, 64, learns=True) for _ in range(3))


@feature("cuda")
def flex():
    from torch.nn.attention.flex_attention import flex_attention

    def fn(q, k, v):
        return flex_attention(q * k + v, k, v, lambda score, b, h, i, j: score + (i - j) * 0.01)

    return fn, tuple(normal(1, 2, 128, 64) for _ in range(3))


@feature()
def random_ops():
    def fn(x):
        noisy = F.dropout(x + 0.1 * torch.randn_like(x), 0.5) * torch.randint_like(x, 1, 4)
        return noisy.softmax(-1), torch.multinomial(x.float().softmax(-1), 2)

    return fn, (normal(64, 128),)


@feature()
def branch_on_a_value():
    def fn(x, w):
        y = F.silu(x @ w) * 1.3
        scale = y.abs().max().item()
        return (y / scale).softmax(-1) if y.mean() > 0 else y.cos()

    return fn, (normal(32, 64), normal(64, 64, learns=True))


@feature()
def top_k_routing():
    def fn(x, gate, experts):
        weights, chosen = (x @ gate).softmax(-1).topk(2)
        mixed = torch.einsum("td,tkde->tke", x, experts[chosen]) * weights[..., None]
        return mixed.sum(1), chosen, (x * 1.1).argmax(-1)

    return fn, (normal(256, 32, learns=True), normal(32, 8), normal(8, 32, 32, learns=True))


@feature()
def cache_in_place():
    def fn(cache, new, position):
        cache.index_copy_(1, position, F.layer_norm(new, (64,)) * 0.7)
        return (new @ cache.mT / 8).softmax(-1) @ cache

    return fn, (normal(2, 16, 64), normal(2, 3, 64), torch.tensor([5, 6, 7]))


@feature()
def control_flow():
    def fn(x):
        y = torch.cond(x.sum() > 0, lambda t: t.sin() * 1.1 + t, lambda t: t.cos() * 1.1 + t, (x,))
        steps = torch.zeros((), dtype=torch.int64, device=x.device)
        return torch.while_loop(
            lambda i, t: i < 3, lambda i, t: (i + 1, (t * 0.9 + 0.3).tanh()), (steps, y)
        )

    return fn, (normal(32, 64),)


@feature()
def checkpointed():
    layer = block(dropout=0.1)
    return lambda x: checkpoint(layer, x, use_reentrant=False), (normal(2, 16, 64, learns=True),)


@feature(dynamic=True)
def dynamic_shapes():
    return block(), (normal(3, 17, 64),)


@feature(options={"freezing": True})
def frozen():
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Linear(10, 10))
    return model.to(BF16).eval().requires_grad_(False), (normal(2, 3, 12, 12),)


@feature()
def pooling():
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Hardswish(), nn.MaxPool2d(3, 2)]
    model = nn.Sequential(*layers, nn.Upsample(scale_factor=1.5), nn.AdaptiveAvgPool2d(3))
    return model.half(), (normal(4, 3, 20, 20, dtype=torch.float16, learns=True),)


@feature()
def scattered_sums():
    def fn(x, index):
        total = torch.zeros(8, 64, dtype=x.dtype, device=x.device).index_add(0, index, x * 1.1)
        return total, x.cumsum(0), F.embedding_bag(index.view(-1, 4), total.float())

    return fn, (normal(512, 64, learns=True), torch.randint(8, (512,)))


@feature()
def complex_rotation():
    def fn(x, angles):
        pairs = torch.view_as_complex((x * 1.1).float().unflatten(-1, (-1, 2)))
        turned = torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles))
        return turned.flatten(-2).to(x.dtype), torch.fft.rfft(x.float().sin()).abs()

    return fn, (normal(16, 64, learns=True), normal(16, 32, dtype=torch.float32))


@feature()
def fake_quantisation():
    def fn(x, w):
        scale = (x * 1.3).abs().amax(-1, keepdim=True) / 127
        return ((x * 1.3 / scale).round().clamp(-128, 127).to(torch.int8) * scale) @ w

    return fn, (normal(64, 128), normal(128, 64))


@feature("cuda")
def fp8():
    def fn(x, w):
        scales = [t.abs().amax().float() / 448 for t in (F.gelu(x), w)]
        a, b = (
            (t / s).to(torch.float8_e4m3fn) for t, s in zip((F.gelu(x), w), scales, strict=True)
        )
        return torch._scaled_mm(a, b.t(), *scales, out_dtype=BF16).relu() + x

    return fn, (normal(128, 128), normal(128, 128))


@feature("cuda", options={"max_autotune_gemm": True, "max_autotune_gemm_backends": "TRITON"})
def tf32_templates():
    torch.set_float32_matmul_precision("high")
    tensors = tuple(normal(512, 512, dtype=torch.float32) for _ in range(3))
    return lambda x, a, b: F.gelu(x @ a) @ b, tensors


@feature("cuda", options={"triton.cudagraphs": True})
def cuda_graphs():
    return block(), (normal(2, 16, 64),)


@feature(options={"cpp_wrapper": True})
def cpp_wrapper():
    return block(), (normal(2, 16, 64),)
