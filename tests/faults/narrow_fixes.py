"""Six real bugs of torch 2.13, each with a fix for one spelling and a fix for the whole cause.

`setup_text` gives the --setup file of either fix. A fix asks `applies(is_that_spelling)`.
"""

from dataclasses import dataclass
from pathlib import Path

NARROW, WHOLE = "narrow", "whole"
FIXES = {}
EXTENTS = {}  # of the fixes that are in force, by name


@dataclass(frozen=True)
class Fix:
    install: object
    reproducer: str  # for `benchmarks.witnesses`: either fix cures it
    sibling: str  # only the whole fix does


def setup_text(name, extent):
    return f"{Path(__file__).read_text()}\nEXTENTS[{name!r}] = {extent!r}\ninstall({name!r})\n"


def install(name):
    global torch, aten, ir, lowering, V
    import torch
    from torch._inductor import ir, lowering
    from torch._inductor.virtualized import V

    aten = torch.ops.aten

    def applies(is_that_spelling):
        return EXTENTS.get(name) == WHOLE or (EXTENTS.get(name) == NARROW and is_that_spelling)

    FIXES[name].install(applies)


def fix(reproducer, sibling):
    def register(function):
        FIXES[function.__name__] = Fix(function, reproducer, sibling)

    return register


def around(op, wrapper):
    sound = lowering.lowerings[op]
    lowering.lowerings[op] = lambda *args, **kwargs: wrapper(sound, *args, **kwargs)


@fix(
    "t = x.scatter_add(0, rows, y); t[mask] = 1.5; t",
    "t = x.clone(); t[i] = y[:3]; t[mask] = 0; t",
)
def masked_fill_after_a_scatter(applies):
    sound = lowering.mutate_to

    def mutate_to(changed, value, unsafe_alias=False):
        first = V.graph.current_node.args[0]
        is_scattered = "scatter_add" in str(getattr(first, "target", ""))
        if ir.try_get_name(changed) in V.graph.mutated_buffers and applies(is_scattered):
            value.realize()
            ir.MutationLayoutSHOULDREMOVE.realize_into(value, changed.data)
            return changed
        return sound(changed, value, unsafe_alias)

    lowering.mutate_to = mutate_to


@fix("x[i] = y[:3]; x.add_(x.flip(0))", "x[i] = y[:3]; x.add_(x.roll(1, 0))")
def copy_back_reads_other_rows(applies):
    def copy_(sound, target, source, *rest):
        is_flipped = any(node.target is torch.ops.prims.rev.default for node in V.graph.graph.nodes)
        if ir.try_get_name(target) in V.graph.mutated_buffers and applies(is_flipped):
            source = lowering.fallback_handler(aten.clone.default, False)(source)
        return sound(target, source, *rest)

    around(aten.copy_.default, copy_)


@fix("mask.min(1).indices", "mask.min(0).indices")
def index_of_a_boolean_minimum(applies):
    def minimum(sound, x, dim, *args, **kwargs):
        is_last = dim in (-1, len(x.get_size()) - 1)
        if x.get_dtype() is not torch.bool or not applies(is_last):
            return sound(x, dim, *args, **kwargs)
        values, indices = sound(lowering.to_dtype(x, torch.int32), dim, *args, **kwargs)
        return lowering.to_dtype(values, torch.bool), indices

    around(aten.min.dim, minimum)


@fix(
    "t = unsigned.abs().neg(); torch.cat((t, t)).sum()",
    "t = signed.abs(); torch.cat((t, t)).sum()",
)
def scalar_abs_is_widened(applies):
    from torch._inductor.codegen.cpp import CppOverrides

    def abs(x):  # Inductor finds an override's vector twin by its name
        is_fixed = applies(getattr(x, "dtype", None) is torch.uint8)
        return f"decltype({x})(std::abs({x}))" if is_fixed else f"std::abs({x})"

    CppOverrides.abs = staticmethod(abs)


@fix(
    "torch.ones(x.shape, dtype=torch.bool).cumsum(1, dtype=torch.float16), x + 1",
    "torch.full(x.shape, 2).cumsum(1, dtype=torch.float32), x + 1",
)
def constant_cumsum_loses_its_dtype(applies):
    from torch._inductor.fx_passes.post_grad import pass_patterns

    def is_safe(match):
        has_dtype = match.output_node().kwargs.get("dtype") is not None
        return not (has_dtype and applies(match.kwargs["dtype"] is torch.bool))

    for entry in pass_patterns[1].patterns["call_function", aten.cumsum.default]:
        entry.extra_check = is_safe


@fix(
    "F.avg_pool2d(w[None], 3, 3, ceil_mode=True)",
    "F.avg_pool3d(w.view(1, 4, 4, 4), 3, 3, ceil_mode=True)",
)
def overhanging_window_gradient(applies):
    flat = aten.avg_pool2d_backward.default
    for op in (flat, aten.avg_pool3d_backward.default):

        def backward(sound, *args, op=op):
            is_fixed = args[5] and applies(op is flat)  # under ceil_mode
            return (lowering.fallback_handler(op, False) if is_fixed else sound)(*args)

        around(op, backward)
