"""How far each ATen op may stray from its exact result.

An op's error is at most `ulps` units of fp32 (or fp64) times the size of its result and of any
terms that can cancel in it. The figures come from the op's mathematics and the documented accuracy
of vendor maths libraries, never from the decompositions of the build under test. An op that
the table lacks gets a generous bound, which still shows a plain error.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from dtfuzz.capture.recorder import is_pointwise
from dtfuzz.oracle import library, terms
from dtfuzz.oracle.black_box import BlackBox
from dtfuzz.oracle.tape import Step
from dtfuzz.oracle.terms import Terms

BASIC_ULPS = 1  # IEEE add and multiply; the slack stands for a fused multiply-add
DIVIDE_ULPS = 3  # a reciprocal and a multiply, or a GPU's 2-ulp division
LIBRARY_ULPS = 8  # twice the worst (4) in CUDA's and SLEEF's tables of elementary functions
FORMULA_ULPS = 32  # a handful of library calls and arithmetic
SPECIAL_ULPS = 256  # series and rational approximations
UNLISTED_ULPS = 1024  # an algorithm that nobody has looked at
FP8_ULPS = 1024  # the accumulators of fp8 tensor cores have about 14 bits
INNER_ULPS = 2  # of a 16-bit dtype, for the few roundings inside one formula


@dataclass(frozen=True)
class Bound:
    ulps: float = 0
    terms: Terms | None = None
    pointwise: bool = False
    # A kernel of several roundings. Eager's own result is legal, whatever it is, and the sign of
    # a zero result depends on the formula.
    compound: bool = False
    accumulates: bool = False  # the error grows with the number of terms
    # Sensitive to its inputs' last bits: the bound holds for inputs moved by `ulps` as well.
    conditioned: bool = False
    # It raises its inputs to this power. Whether that leaves the range depends on the algorithm.
    power: float = 0
    either_zero: bool = False  # it chooses between equal values, so either zero may win
    periodic: bool = False  # a small change of a large input can give any result
    local: bool = False  # a NaN in an operand reaches just the results that depend on it
    promotes: bool = False  # operands are converted to a common dtype, as in a pointwise op
    rounds_inside: bool = False  # a compiler may store the steps of its formula in 16 bits
    stores_terms: bool = False  # its terms, and not only its result, may be rounded to 16 bits
    fp32_constants: bool = False  # eager's fp64 kernel has constants that are only as good as fp32
    on_device: bool = False  # what it saves for its backward pass differs on the CPU
    reference: Callable[..., Any] | None = None  # what it computes, if the CPU lacks its kernel
    ceiling: float = math.inf  # the largest partial result, where the accumulator may be fp16


UNBOUNDED = Bound()
_EXACT = Bound(pointwise=True)
_BASIC = Bound(BASIC_ULPS, pointwise=True)
_LIBRARY = Bound(LIBRARY_ULPS, pointwise=True)
_FORMULA = Bound(FORMULA_ULPS, pointwise=True, compound=True)
_SPECIAL = replace(_FORMULA, ulps=SPECIAL_ULPS, conditioned=True)
_ARITHMETIC = Bound(DIVIDE_ULPS, pointwise=True, compound=True)
_MOVE = Bound(local=True)
_LINEAR = Bound(DIVIDE_ULPS, terms.same_on_magnitudes, compound=True, accumulates=True, local=True)
_SCATTERED_SUM = replace(_LINEAR, rounds_inside=True)  # atomic adds, in the result's own dtype
_STATISTIC = Bound(LIBRARY_ULPS, compound=True, accumulates=True, conditioned=True)
_NORM = replace(_STATISTIC, power=2)
_LOSS = replace(_STATISTIC, terms=terms.summed_loss, conditioned=False)
# Two of several gradients that autograd adds up, in an order that a compiler need not keep.
PARTIAL_GRADIENT = replace(_ARITHMETIC, terms=terms.size_of("self", "other"), rounds_inside=True)
_GRADIENT = "grad_output"
_UNLISTED = Bound(UNLISTED_ULPS, terms.largest_of_all, compound=True, accumulates=True)
_UNLISTED = replace(_UNLISTED, stores_terms=True, on_device=True)
# Both sides call the same kernel, so only its operands and its order of adding can differ.
_CUSTOM = Bound(FORMULA_ULPS, terms.largest_result, compound=True, accumulates=True)

_TABLE: dict[str, Bound] = {
    """abs neg sign sgn ceil floor round trunc frac copysign signbit isnan isinf isposinf isneginf
    eq ne lt le gt ge logical_and logical_or logical_xor logical_not bitwise_and bitwise_or
    bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift __lshift__ __rshift__ gcd lcm
    where masked_fill nan_to_num nextafter frexp clone copy _to_copy conj_physical _conj_physical
    heaviside""": _EXACT,
    """maximum minimum fmax fmin clamp clamp_min clamp_max relu hardtanh threshold hardshrink
    threshold_backward hardtanh_backward hardshrink_backward softshrink_backward""": replace(
        _EXACT, either_zero=True
    ),
    "remainder fmod": replace(_EXACT, periodic=True),
    "floor_divide": replace(_EXACT, compound=True),
    "add sub rsub mul": _BASIC,
    "div reciprocal deg2rad rad2deg angle": Bound(DIVIDE_ULPS, pointwise=True),
    """sqrt log log2 log10 log1p expm1 asin acos atan atan2 sinh cosh tanh asinh acosh atanh
    hypot""": _LIBRARY,
    "erf": replace(_LIBRARY, terms=terms.one),  # ATen's vector erf bounds only its absolute error
    "rsqrt erfc ldexp": replace(_LIBRARY, compound=True),
    "erfinv": replace(_LIBRARY, compound=True, conditioned=True),
    "sin cos tan": replace(_LIBRARY, periodic=True),
    "exp exp2": replace(_LIBRARY, terms=terms.exponent),
    "pow sigmoid silu mish": replace(_LIBRARY, terms=terms.exponent, compound=True),
    "leaky_relu leaky_relu_backward _prelu_kernel _prelu_kernel_backward": _ARITHMETIC,
    "rrelu_with_noise rrelu_with_noise_functional rrelu_with_noise_backward": _ARITHMETIC,
    "softshrink": replace(_ARITHMETIC, terms=terms.size_of("self")),
    "lerp": replace(
        _ARITHMETIC,
        terms=terms.formula_of(lambda a, b, w: (a + b) * (w + 1), "self", "end", "weight"),
        stores_terms=True,
    ),
    "addcmul addcdiv": replace(_ARITHMETIC, terms=terms.scaled_product),
    "hardsigmoid": replace(_ARITHMETIC, terms=terms.one),
    "hardswish gelu": replace(_FORMULA, terms=terms.size_of("self")),
    "elu celu softplus xlogy special_xlog1py special_entr log_sigmoid_forward": _FORMULA,
    "logit sinc logaddexp logaddexp2": replace(_FORMULA, conditioned=True),
    """sigmoid_backward tanh_backward logit_backward softplus_backward elu_backward
    hardswish_backward gelu_backward silu_backward mish_backward
    log_sigmoid_backward""": replace(_FORMULA, terms=terms.size_of(_GRADIENT)),
    "hardsigmoid_backward": replace(_FORMULA, terms=terms.size_of(_GRADIENT), fp32_constants=True),
    """lgamma digamma polygamma i0 special_i0e special_i1 special_i1e special_erfcx special_ndtri
    special_log_ndtr special_bessel_j0 special_bessel_j1 special_modified_bessel_i0
    special_modified_bessel_i1 special_spherical_bessel_j0""": _SPECIAL,
    """constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d flip
    roll rot90 repeat tril triu diag_embed gather index index_select take embedding scatter
    index_copy index_fill index_put _index_put_impl _unsafe_index masked_scatter select_scatter
    slice_scatter diagonal_scatter as_strided_scatter select_backward slice_backward
    diagonal_backward upsample_nearest1d upsample_nearest2d im2col pixel_shuffle pixel_unshuffle
    reflection_pad3d replication_pad3d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d channel_shuffle block_diag narrow_copy
    masked_scatter_backward""": _MOVE,
    "cat stack": replace(_MOVE, promotes=True),
    """full full_like new_full fill zeros zeros_like new_zeros zero ones ones_like new_ones eye
    scalar_tensor empty empty_like empty_strided new_empty new_empty_strided all any count_nonzero
    argmax argmin nonzero repeat_interleave""": Bound(),
    "bucketize searchsorted isin": Bound(promotes=True),
    """amax amin aminmax max min cummax cummin sort topk kthvalue median nanmedian mode
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
    fractional_max_pool2d fractional_max_pool3d""": Bound(either_zero=True),
    "arange linspace": Bound(DIVIDE_ULPS, terms.largest_result, compound=True, rounds_inside=True),
    """sum nansum mean trace dot vdot mv mm bmm addmm addmv addr baddbmm addbmm convolution
    avg_pool2d avg_pool2d_backward avg_pool3d avg_pool3d_backward
    _adaptive_avg_pool2d _adaptive_avg_pool2d_backward
    _adaptive_avg_pool3d _adaptive_avg_pool3d_backward max_pool3d_with_indices_backward
    upsample_nearest3d_backward _upsample_nearest_exact1d_backward
    _upsample_nearest_exact2d_backward reflection_pad3d_backward replication_pad3d_backward
    nll_loss_forward nll_loss_backward nll_loss2d_forward
    nll_loss2d_backward""": _LINEAR,
    """max_pool2d_with_indices_backward adaptive_max_pool2d_backward upsample_nearest1d_backward
    upsample_nearest2d_backward reflection_pad1d_backward reflection_pad2d_backward
    replication_pad1d_backward replication_pad2d_backward embedding_dense_backward unfold_backward
    col2im convolution_backward scatter_add index_add put""": _SCATTERED_SUM,
    "scatter_reduce": replace(_SCATTERED_SUM, terms=terms.scattered, local=False),
    "prod": replace(_LINEAR, terms=terms.partial_products),
    # Eager's own scans on a GPU keep partial results in their dtype.
    "cumsum": replace(_LINEAR, rounds_inside=True),
    "cumprod": replace(_LINEAR, terms=terms.partial_products, rounds_inside=True),
    # The weights of a resampling are rounded too, which shifts a share of any input.
    """upsample_linear1d upsample_linear1d_backward upsample_bilinear2d upsample_bilinear2d_backward
    upsample_trilinear3d upsample_trilinear3d_backward
    upsample_bicubic2d upsample_bicubic2d_backward grid_sampler_2d""": replace(
        _LINEAR, terms=terms.largest_operand, local=False
    ),
    "glu glu_backward": replace(_STATISTIC, terms=terms.largest_operand, accumulates=False),
    "softmax _softmax _safe_softmax": replace(_STATISTIC, terms=terms.exponent),
    "log_softmax _log_softmax logsumexp logcumsumexp _logcumsumexp": replace(
        _STATISTIC, terms=terms.one
    ),
    "_softmax_backward_data _log_softmax_backward_data": replace(
        _STATISTIC, terms=terms.gradient_sum
    ),
    "var std linalg_vector_norm norm dist renorm _weight_norm_interface": _NORM,
    "linalg_cross": replace(_LINEAR, terms=terms.product_of_operands, local=False),
    "var_mean std_mean": replace(_NORM, terms=lambda op, args, _: [0.0, terms.peak(args["self"])]),
    """native_layer_norm native_group_norm native_batch_norm _native_batch_norm_legit
    _native_batch_norm_legit_no_training _batch_norm_no_update cudnn_batch_norm
    _native_batch_norm_legit_functional _fused_rms_norm""": replace(
        _NORM, terms=terms.largest_operand
    ),
    """native_layer_norm_backward native_group_norm_backward native_batch_norm_backward
    cudnn_batch_norm_backward _fused_rms_norm_backward""": replace(_NORM, terms=terms.gradient_sum),
    "mse_loss smooth_l1_loss huber_loss": replace(_NORM, conditioned=False),
    "mse_loss_backward smooth_l1_loss_backward huber_loss_backward": Bound(
        LIBRARY_ULPS, compound=True
    ),
    """soft_margin_loss soft_margin_loss_backward binary_cross_entropy
    binary_cross_entropy_with_logits multi_margin_loss multi_margin_loss_backward""": _LOSS,
    "binary_cross_entropy_backward": replace(_LOSS, fp32_constants=True),
    "attention": replace(_STATISTIC, stores_terms=True),  # in all its kernels
    "_scaled_mm": replace(_LINEAR, ulps=FP8_ULPS, local=False, reference=library.scaled_mm),
    "linalg_inv_ex _linalg_solve_ex": replace(_STATISTIC, terms=terms.condition_number),
}
BOUNDS = {name: bound for names, bound in _TABLE.items() for name in names.split()}
_ON_DEVICE = """native_batch_norm cudnn_batch_norm cudnn_batch_norm_backward log_sigmoid_backward
    _fused_rms_norm _fused_rms_norm_backward"""
BOUNDS |= {name: replace(BOUNDS[name], on_device=True) for name in _ON_DEVICE.split()}


@dataclass(frozen=True)
class SpecialBound:
    """A use of an op that has another bound than the op's name gives."""

    name: str
    reason: str
    applies: Callable[[Step, Bound], object]
    bound: Callable[[Step, Bound], Bound]


def _order(step: Step) -> float:
    return float(abs(step.args.get("ord") or step.args.get("p") or 2))


def _gives_fp16(step: Step) -> bool:
    return any(out and out.dtype is torch.float16 for out in step.outs)


_SCALED_SUM = terms.formula_of(lambda a, b, alpha: (a + b) * (alpha + 1), "self", "other", "alpha")
SPECIAL_BOUNDS = (
    SpecialBound(
        "rounding mode",
        "A division that rounds to a whole number is exact.",
        lambda step, _: step.args.get("rounding_mode"),
        lambda *_: BOUNDS["floor_divide"],
    ),
    SpecialBound(
        "alpha",
        "With `alpha`, a sum has a product in it, which may be rounded or fused.",
        lambda step, bound: bound is _BASIC and step.args.get("alpha", 1) != 1,
        lambda *_: replace(_ARITHMETIC, terms=_SCALED_SUM),
    ),
    SpecialBound(
        "decimals",
        "Rounding to decimals scales its operand first, which can tip a half either way.",
        lambda step, _: step.args.get("decimals"),
        lambda *_: replace(_ARITHMETIC, conditioned=True),
    ),
    SpecialBound(
        "scattered sum",
        "An accumulating store and a transposed convolution add their terms in any order.",
        lambda step, _: step.args.get("accumulate") or step.args.get("transposed"),
        lambda *_: _SCATTERED_SUM,
    ),
    SpecialBound(
        "high order",
        "The powers in a norm of a high order leave the range sooner than squares.",
        lambda step, bound: bound is _NORM and 2 < _order(step) < math.inf,
        lambda step, bound: replace(bound, power=_order(step)),
    ),
    SpecialBound(
        "fp16 partial products",
        "A scan may keep its partial products in fp16, whose range is small.",
        lambda step, _: step.name == "cumprod" and _gives_fp16(step),
        lambda _, bound: replace(
            bound, terms=partial(terms.partial_products, held_in=torch.float16)
        ),
    ),
    SpecialBound(
        "fp16 partial sums",
        "A scan or an atomic add may keep its partial sums in fp16, whose range is small.",
        lambda step, bound: bound.rounds_inside and bound.accumulates and _gives_fp16(step),
        lambda _, bound: replace(bound, ceiling=torch.finfo(torch.float16).max),
    ),
)


def bound_of(step: Step) -> Bound:
    if isinstance(step.op, BlackBox):
        return _black_box_bound(step.op)
    if library.is_attention(step.name):
        formula = library.Attention.of(step.name)
        return replace(BOUNDS["attention"], terms=formula.terms, reference=formula)
    is_binary = step.name in ("max", "min") and "other" in step.args
    unlisted = _SPECIAL if is_pointwise(step.op) else _UNLISTED
    bound = BOUNDS.get("maximum" if is_binary else step.name, unlisted)
    for special in SPECIAL_BOUNDS:
        if special.applies(step, bound):
            bound = special.bound(step, bound)
    return bound


def _black_box_bound(box: BlackBox) -> Bound:
    if "c10d" in box.func.namespace:
        return UNBOUNDED  # the other ranks would not take part in a replay
    if box.drew_from and "attention" not in box.func.__name__:
        return replace(_CUSTOM, terms=None)  # what dropout drops is exactly zero
    is_torchs = box.func.namespace in ("aten", "higher_order")
    return replace(_CUSTOM, ulps=UNLISTED_ULPS, stores_terms=True) if is_torchs else _CUSTOM
