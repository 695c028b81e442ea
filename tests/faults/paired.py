"""Faults that a coarse rule would take for each other, or for one in `planted`.

Importing this adds them to `planted.FAULTS`.
"""

from tests.faults.planted import dtype, fault, lowering


@lowering("minimum")
def broadcast_minimum_is_maximum(L, right, x, y):
    is_broadcast = dtype(x) == dtype(y) == "float32" and len(x.get_size()) > len(y.get_size()) > 0
    return L.maximum(x, y) if is_broadcast else None


@lowering("sum")
def int8_sum_is_one_too_many(L, right, x, *args):
    return L.add(right(x, *args), 1) if dtype(x) == "int8" else None


@lowering("argmax")
def uint8_argmax_is_argmin(L, right, x, *args):
    return L.argmin(x, *args) if dtype(x) == "uint8" else None


def wrong_division(mode, wrong):
    import torch
    from torch._inductor.lowering import lowerings

    op = torch.ops.aten.div.Tensor_mode
    right = lowerings[op]

    def div(x, y, rounding_mode=None):
        is_hit = rounding_mode == mode and dtype(x) == "int64"
        return wrong(right, x, y) if is_hit else right(x, y, rounding_mode=rounding_mode)

    lowerings[op] = div


@fault("div_floor")
def floor_division_truncates():
    wrong_division("floor", lambda right, x, y: right(x, y, rounding_mode="trunc"))


@fault("div_trunc")
def truncating_division_drops_the_sign():
    from torch._inductor.lowering import abs

    wrong_division("trunc", lambda right, x, y: abs(right(x, y, rounding_mode="trunc")))


def when_emulating(L, right, x):
    from torch._inductor import config

    return L.mul(right(x), 1.25) if config.emulate_precision_casts else None


@lowering("sin")
def emulated_sine_is_scaled(L, right, x):
    return when_emulating(L, right, x)


@lowering("cos")
def emulated_cosine_is_scaled(L, right, x):
    return when_emulating(L, right, x)


@fault("erf")
def vector_erf_is_tanh():
    from torch._inductor.codegen.cpp import CppVecOverrides

    def erf(x):
        return f"{x}.tanh()"

    CppVecOverrides.erf = staticmethod(erf)


@fault("sqrt")
def root_of_a_square_is_its_base():
    import torch
    from torch._inductor.fx_passes.post_grad import pass_patterns
    from torch._inductor.pattern_matcher import CallFunction, KeywordArg, register_graph_pattern

    square = CallFunction(torch.ops.aten.mul.Tensor, KeywordArg("x"), KeywordArg("x"))
    root = CallFunction(torch.ops.aten.sqrt.default, square)

    @register_graph_pattern(root, pass_dict=pass_patterns[1])
    def cancel_root(match, x):
        match.replace_by_example(lambda x: x.clone(), [x])
