"""Fifteen compiler faults that each need a structure of a model, to be planted together.

`setup_text` gives the --setup file. A fault notes in `acted.txt` each time that it changes a graph,
and while `only.txt` exists, only those that it names do: one process can then try each alone.
"""

import re
from pathlib import Path

NEEDS = {}  # what each fault needs, by its name
_PLANTS = []


def setup_text(folder):
    return f"{Path(__file__).read_text()}\nplant({str(Path(folder).absolute())!r})\n"


def plant(folder):
    import torch
    from torch._inductor import config

    global aten, prims
    aten, prims = torch.ops.aten, torch.ops.prims
    only, stages = Path(folder, "only.txt"), {"joint": [], "post": []}

    def acts(name):
        if only.exists() and name not in only.read_text().split():
            return False
        with Path(folder, "acted.txt").open("a") as log:
            print(name, file=log)
        return True

    for fault, stage in _PLANTS:
        switch = lambda name=fault.__name__: acts(name)  # noqa: E731
        stages[stage].append((fault, switch)) if stage else fault(switch)

    def run(stage):
        def custom_pass(graph):
            for fault, switch in stages[stage]:
                for node in [node for node in graph.nodes if node.op == "call_function"]:
                    fault(node, switch)

        return custom_pass

    config.joint_custom_post_pass, config.post_grad_custom_pre_pass = run("joint"), run("post")


def needs(what, stage=None):
    """With a stage, the fault is called on each node of that stage's graphs."""

    def register(fault):
        NEEDS[fault.__name__] = what
        _PLANTS.append((fault, stage))
        return fault

    return register


def value(node):
    return node.meta["val"]


def operand(node, name):
    names = [argument.name for argument in node.target._schema.arguments]
    return (dict(zip(names, node.args, strict=False)) | node.kwargs).get(name)


def is_fixed(size):
    return isinstance(size, int)


def call_before(node, target, *args):
    from torch.fx.node import map_arg

    with node.graph.inserting_before(node):
        made = node.graph.call_function(target, args)
    with value(args[0]).fake_mode:
        made.meta["val"] = target(*map_arg(args, value))
    return made


def without_last(node, position, dim, count):
    """Zero the end of one operand of the node."""
    x = node.args[position]
    dim %= value(x).dim()
    kept = call_before(node, aten.slice.Tensor, x, dim, 0, value(x).size(dim) - count)
    margins = [0, 0] * (value(x).dim() - 1 - dim) + [0, count]
    node.update_arg(position, call_before(node, aten.constant_pad_nd.default, kept, margins))


def in_kernels(pattern, replacement, acts, when=lambda: True):
    from torch._inductor.codegen.cpp import KernelGroup

    sound = KernelGroup.codegen_group

    def codegen_group(*args, **kwargs):
        code = sound(*args, **kwargs)
        is_hit = when() and re.search(pattern, code) and acts()
        return re.sub(pattern, replacement, code) if is_hit else code

    KernelGroup.codegen_group = codegen_group


def is_attention(node):
    return node.target is aten._scaled_dot_product_flash_attention_for_cpu.default


@needs("a pattern", "post")
def masked_attention_loses_its_scale(node, acts):
    if is_attention(node) and node.kwargs.get("attn_mask") and node.kwargs.get("scale") and acts():
        node.update_kwarg("scale", None)


@needs("a pattern", "post")
def gate_and_value_of_one_projection_are_swapped(node, acts):
    is_split = node.target in (aten.split.Tensor, aten.split_with_sizes.default)
    if not is_split or len(parts := value(node)) != 2 or len(node.users) != 2:
        return
    source = node.args[0]
    while source.target in (aten.view.default, aten.reshape.default):
        source = source.args[0]
    is_product = source.target in (aten.mm.default, aten.addmm.default)
    if is_product and str(parts[0].shape) == str(parts[1].shape) and acts():
        for user in list(node.users):
            user.update_arg(1, 1 - user.args[1])


@needs("a pattern", "post")
def gradient_of_a_strided_convolution_is_halved(node, acts):
    is_backward = node.target is aten.convolution_backward.default
    if is_backward and max(operand(node, "stride")) > 1 and acts():
        node.update_arg(0, call_before(node, aten.mul.Tensor, node.args[0], 0.5))


@needs("a pattern", "post")
def recomputed_layer_loses_its_bias(node, acts):
    is_backward = any("tangents" in n.name for n in node.graph.find_nodes(op="placeholder"))
    if node.target is aten.addmm.default and is_backward and acts():
        node.update_kwarg("beta", 0)


@needs("a setting")
def frozen_convolution_loses_its_activation(acts):
    from torch._inductor.mkldnn_ir import ConvolutionUnary

    sound = ConvolutionUnary.create

    def create(*args):
        *layer, activation, _, _ = args
        return sound(*layer, "none", [], "") if activation != "none" and acts() else sound(*args)

    ConvolutionUnary.create = create


@needs("a setting", "post")
def frozen_linear_layer_loses_its_bias(node, acts):
    if str(node.target) == "mkldnn._linear_pointwise.default" and node.args[2] and acts():
        node.update_arg(2, None)


@needs("a setting")
def threaded_reduction_skips_a_thread(acts):
    in_kernels(r"int tid = 0;( tid < \w+; tid\+\+\)\s*\{\s*\w+ = )", r"int tid = 1;\1", acts)


@needs("a setting")
def narrow_vectors_take_base_two(acts):
    from torch._inductor import config

    in_kernels(r"\.exp\(\)", ".exp2()", acts, lambda: config.cpp.simdlen == 256)


@needs("a size", "post")
def wide_product_drops_its_last_columns(node, acts):
    if node.target in (aten.mm.default, aten.addmm.default):
        inner = value(node.args[-2]).size(1)
        if is_fixed(inner) and inner >= 768 and acts():
            without_last(node, len(node.args) - 2, 1, 64)


@needs("a size", "post")
def long_row_loses_the_end_of_its_sum(node, acts):
    if node.target is aten.sum.dim_IntList and len(dims := node.args[1] or ()) == 1:
        x = value(node.args[0])
        length = x.size(dims[0]) if x.dim() and x.is_floating_point() else 0
        if is_fixed(length) and length >= 1000 and acts():
            without_last(node, 0, dims[0], length // 16)


@needs("a layout", "post")
def channels_last_convolution_mirrors_its_kernel(node, acts):
    if node.target is aten.convolution.default and operand(node, "groups") > 1:
        x, weight = map(value, node.args[:2])
        if x.stride(1) == 1 and weight.size(-1) > 1 and acts():
            node.update_arg(1, call_before(node, prims.rev.default, node.args[1], [x.dim() - 1]))


@needs("a layout", "post")
def norm_of_a_transposed_input_is_unbiased(node, acts):
    if node.target is aten.var_mean.correction and node.kwargs.get("correction") == 0:
        source = node.args[0]
        while source.all_input_nodes and ("convert" in source.name or "clone" in source.name):
            source = source.args[0]
        if not value(source).is_contiguous() and acts():
            node.update_kwarg("correction", 1)


@needs("a second call", "post")
def recompiled_layer_doubles_its_bias(node, acts):
    if node.target is aten.addmm.default and not is_fixed(value(node).size(0)) and acts():
        node.update_kwarg("beta", 2)


@needs("a shared weight", "post")
def products_with_one_weight_are_merged(node, acts):
    def weight(product):
        right = product.args[-1]
        return right.args[0] if right.target is aten.permute.default else right

    def is_twin(other):
        is_alike = other.target is node.target and weight(other) is weight(node)
        shapes = [str(value(n).shape) for n in (other, node)] if is_alike else "ab"
        return shapes[0] == shapes[1] and other.args[-2] is not node.args[-2]

    if node.target in (aten.mm.default, aten.addmm.default) and weight(node).op == "placeholder":
        first = next((other for other in node.graph.nodes if other < node and is_twin(other)), None)
        if first and acts():
            node.update_arg(len(node.args) - 2, first.args[-2])


@needs("state", "joint")
def second_buffer_of_a_training_step_is_not_updated(node, acts):
    if node.target is aten.copy_.default and any("tangents" in n.name for n in node.graph.nodes):
        copies = node.graph.find_nodes(op="call_function", target=node.target)
        if copies[1:2] == [node] and value(node).is_floating_point() and acts():
            node.update_arg(1, call_before(node, aten.clone.default, node.args[0]))
