"""Twelve faults to plant in the compiler, each as the text of a `--setup` file."""

from dataclasses import dataclass

PRELUDE = """\
import torch
from torch._inductor import config, decomposition, lowering
from torch._inductor.fx_passes import joint_graph, post_grad
from torch._inductor.ir import Pointwise
from torch._inductor.virtualized import ops

aten = torch.ops.aten


def high(value):
    return value * 1.02


def zero_row(value):
    rows = torch.arange(value.size(-2), device=value.device)[:, None]
    return torch.where(rows == 1, 0, value)


def lowered_high(value):
    return lowering.mul(value, 1.02)


def lowered_zero_row(value):
    load, dtype = value.make_loader(), value.get_dtype()

    def element(index):
        is_row = ops.eq(ops.index_expr(index[-2], torch.int64), ops.constant(1, torch.int64))
        return ops.where(is_row, ops.constant(0, dtype), load(index))

    sizes = list(value.get_size())
    return Pointwise.create(device=value.get_device(), dtype=dtype, inner_fn=element, ranges=sizes)


def in_lowering(op, change):
    sound = lowering.lowerings[op]
    lowering.lowerings[op] = lambda *args, **kwargs: change(sound(*args, **kwargs))


def in_decomposition(op, change):
    sound = decomposition.decompositions[op]
    decomposition.decompositions[op] = lambda *args, **kwargs: change(sound(*args, **kwargs))
    decomposition.fast_random_decomps.cache_clear()


def in_pass(setting, target, scale):
    def rewrite(graph):
        for node in [node for node in graph.nodes if node.target is target]:
            with graph.inserting_after(node):
                scaled = graph.call_function(scale, (node, 1.02))
            scaled.meta = dict(node.meta)
            node.replace_all_uses_with(scaled, lambda user: user is not scaled)

    setattr(config, setting, rewrite)


"""


@dataclass(frozen=True)
class ModelFault:
    model: str
    ops: tuple[str, ...]  # the op, by any name that is right for it
    stage: str
    line: str
    trains: bool = False

    @property
    def setup(self):
        return f"{PRELUDE}{self.line}\n"


FAULTS = {
    "rsqrt": ModelFault(
        "llama", ("rsqrt",), "lowering", "in_lowering(aten.rsqrt.default, lowered_high)"
    ),
    "tanh": ModelFault(
        "gpt2", ("tanh",), "lowering", "in_lowering(aten.tanh.default, lowered_high)"
    ),
    "erf": ModelFault("vit", ("erf",), "lowering", "in_lowering(aten.erf.default, lowered_high)"),
    "embedding-row": ModelFault(
        "bert", ("embedding",), "lowering", "in_lowering(aten.embedding.default, lowered_zero_row)"
    ),
    "silu": ModelFault(
        "llama", ("silu",), "decomposition", "in_decomposition(aten.silu.default, high)"
    ),
    "group-norm-row": ModelFault(
        "unet",
        ("native_group_norm",),
        "decomposition",
        "in_decomposition(aten.native_group_norm.default, lambda r: (zero_row(r[0]), *r[1:]))",
    ),
    "post-grad-neg": ModelFault(
        "llama",
        ("neg",),
        "post-grad",
        "in_pass('post_grad_custom_post_pass', aten.neg.default, aten.mul.Tensor)",
    ),
    "joint-relu": ModelFault(
        "resnet",
        ("relu",),
        "joint",
        "in_pass('joint_custom_post_pass', aten.relu.default, aten.mul.Tensor)",
    ),
    "pre-grad-gelu": ModelFault(
        "convnext",
        ("gelu",),
        "pre-grad",
        "in_pass('pre_grad_custom_pass', torch.nn.functional.gelu, torch.mul)",
    ),
    "silu-gradient": ModelFault(
        "unet",
        ("silu_backward",),
        "decomposition",
        "in_decomposition(aten.silu_backward.default, high)",
        trains=True,
    ),
    "layer-norm-gradient": ModelFault(
        "vit",
        ("native_layer_norm_backward",),
        "decomposition",
        "in_decomposition(aten.native_layer_norm_backward.default,"
        " lambda r: (r[0], None if r[1] is None else high(r[1]), r[2]))",
        trains=True,
    ),
    "relu-gradient-row": ModelFault(
        "resnet",
        ("threshold_backward",),
        "decomposition",
        "in_decomposition(aten.threshold_backward.default, zero_row)",
        trains=True,
    ),
}
