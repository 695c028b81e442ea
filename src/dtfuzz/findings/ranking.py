"""Rank a reduced failure by the harm that it would do to a real model.

The reducer has taken away all that the bug can spare, so what is left is what it needs: a NaN, a
setting, a rare op or dtype.
"""

from __future__ import annotations

import math

from dtfuzz.dtypes import DType
from dtfuzz.ops import CATALOGUE, op_of, spec
from dtfuzz.program import names
from dtfuzz.program.graph import Literal, Node, Program, Scalar
from dtfuzz.program.value_classes import HUGE, SPECIAL, TINY, classes_of
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.order import is_plain_chain
from dtfuzz.results import triggers
from dtfuzz.results.harm import Harm
from dtfuzz.results.verdict import Kind, Method, Part

_BY_KIND = {
    Kind.DTYPE: Harm.METADATA,
    Kind.SHAPE: Harm.METADATA,
    Kind.ALIAS: Harm.ALIASING,
    Kind.STRIDE: Harm.STRIDES,
    Kind.CRASH: Harm.CRASH,
    Kind.TIMEOUT: Harm.CRASH,
    Kind.COMPILE_ERROR: Harm.COMPILE_ERROR,
    Kind.SCALAR_ROUNDING: Harm.SCALAR_ROUNDING,
    Kind.SPECIAL_VALUE: Harm.SPECIAL_VALUES,
    Kind.MISSING_ERROR: Harm.MISSING_ERROR,
    Kind.ACCURACY: Harm.ACCURACY,
}
_SMALL = 1e-2  # relative; about what rounding to bf16 costs
_SLIGHT = 1e-5  # relative; far below what TF32 or a 16-bit dtype costs a model
_COMMON_DTYPES = {DType.FP32, DType.BF16, DType.FP16, DType.INT64, DType.INT32, DType.BOOL}
# In these families most ops are seldom used, so the common ones are named. In the others, the rare.
_MOSTLY_RARE = {"activation", "arithmetic", "bitwise", "division", "loss", "sorting", "unary"}
_COMMON = frozenset(
    """
    relu sigmoid tanh silu gelu leaky_relu softplus glu add sub mul add_alpha rsub pow pow_small
    maximum minimum lerp addcmul addcdiv clamp clamp_min clamp_max where masked_fill bitwise_and
    bitwise_or bitwise_not div div_floor floor_divide remainder mse_loss l1_loss nll_loss
    cross_entropy binary_cross_entropy_with_logits kl_div sort argsort topk topk_values topk_indices
    abs neg floor round sqrt rsqrt reciprocal square exp log sin cos erf
    """.split()  # noqa: SIM905
)
_RARE = frozenset(
    """
    view_dtype isposinf isneginf signbit logical_xor isclose isin linspace im2col take
    masked_scatter kron addr trace softmin pairwise_distance prod prod_all prod_dtype sum_dtype
    mean_dtype cumsum_dtype cumprod cumprod_dtype nansum nanmean cummax_values cummax_indices
    cummin_values cummin_indices logcumsumexp trapezoid dist rot90 diag_embed as_strided
    as_strided_scatter diagonal_scatter
    """.split()  # noqa: SIM905
)


def harm_of(failure: Failure) -> Harm:
    program, judgement, evidence = failure.program, failure.judgement, failure.judgement.evidence
    kind, classes = judgement.kind, _value_classes(failure)
    assert kind
    is_small = False
    if evidence and evidence.eager is not None and evidence.compiled is not None:
        eager, compiled = evidence.eager, evidence.compiled
        if judgement.is_signed_zero:
            return Harm.SIGNED_ZERO
        is_discrete = not isinstance(eager, float) or evidence.part is Part.GRADIENT
        if kind is Kind.SCALAR_ROUNDING and is_discrete:
            return Harm.FLIPPED_BRANCH
        # Where only data moves, a value that is near the right one is still another element.
        is_moved = judgement.method is Method.EQUALITY and not is_plain_chain(program)
        if kind is Kind.VALUE and isinstance(eager, float) and not is_moved:
            if math.isclose(eager, compiled, rel_tol=_SLIGHT):
                return Harm.ACCURACY
            is_small = math.isclose(eager, compiled, rel_tol=_SMALL)
        if kind is Kind.SPECIAL_VALUE and math.isfinite(eager) and classes.isdisjoint(SPECIAL):
            kind = Kind.VALUE  # the NaN or infinity is the compiler's own
    is_ordinary = classes.isdisjoint({HUGE, TINY, *SPECIAL})
    is_default = not (
        program.settings or program.emulate_casts or program.fullgraph or program.dynamic
    )
    if kind is Kind.VALUE:
        if not is_ordinary:
            return Harm.EXTREME_VALUES
        if is_small:
            return Harm.SMALL_ERROR
        if not is_default:
            return Harm.UNDER_A_SETTING
        return Harm.EVERYDAY if _is_common(program) else Harm.ORDINARY
    if judgement.is_lost_alias:
        return Harm.METADATA  # a copy too many lets no later write spoil another tensor
    harm = _BY_KIND[kind]
    if harm in (Harm.CRASH, Harm.COMPILE_ERROR) and is_ordinary:
        is_everyday = is_default and _is_common(program)
        return Harm.EVERYDAY_FAILURE if is_everyday else Harm.ORDINARY_FAILURE
    return harm


def _value_classes(failure: Failure) -> frozenset[str]:
    """The unusual values that it needs. Only plain chains are run on edge values."""
    program = failure.program
    if not is_plain_chain(program):
        return frozenset()
    literals = (
        arg.value
        for node in program.nodes
        for slot, arg in zip(op_of(node.op).slots, node.args, strict=False)
        if isinstance(arg, Literal) and isinstance(slot, spec.Lead | spec.Other | spec.Num)
    )
    scalars = [*literals, *(item.value for item in program.inputs if isinstance(item, Scalar))]
    numbers = classes_of((v for v in scalars if isinstance(v, int | float)), DType.FP64)
    return numbers.union(*(triggers.value_classes(n, failure.tensors) for n in program.nodes))


def _is_common(program: Program) -> bool:
    args = (arg.value for node in program.nodes for arg in node.args if isinstance(arg, Literal))
    dtypes = {t.dtype for t in program.tensors} | {arg for arg in args if isinstance(arg, DType)}
    is_empty = any(not tensor.numel for tensor in program.tensors)
    return dtypes <= _COMMON_DTYPES and not is_empty and all(map(_is_common_op, program.nodes))


def _is_common_op(node: Node) -> bool:
    name = triggers.plain_op(node) if node.op in CATALOGUE else names.plain(node.op)
    return name in _COMMON if names.family(node.op) in _MOSTLY_RARE else name not in _RARE
