"""How far each ATen op may stray from its exact result.

An op's error is at most `ulps` units of fp32 (or fp64) times the size of its result and of any
terms that can cancel in it. The figures come from the op's mathematics and the documented accuracy
of vendor maths libraries, never from the decompositions of the build under test.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dtfuzz.oracle.tape import Args, Step, map_items

# The size of the terms in each result, from the op, its (finite) arguments and its results.
Terms = Callable[[Any, Args, list[Tensor]], Any]

BASIC_ULPS = 1  # IEEE add and multiply; the slack stands for a fused multiply-add
DIVIDE_ULPS = 3  # a reciprocal and a multiply, or a GPU's 2-ulp division
LIBRARY_ULPS = 8  # twice the worst (4) in CUDA's and SLEEF's tables of elementary functions
FORMULA_ULPS = 32  # a handful of library calls and arithmetic
SPECIAL_ULPS = 256  # series and rational approximations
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
    fp32_constants: bool = False  # eager's fp64 kernel has constants that are only as good as fp32
    on_device: bool = False  # what it saves for its backward pass differs on the CPU
    ceiling: float = math.inf  # the largest partial result, where the accumulator may be fp16


def _magnitudes(args: Args) -> Args:
    def size(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.abs() if value.is_floating_point() else value
        return abs(value)

    sized = {name: map_items(value, Tensor, size) for name, value in args.items()}
    scales = ("alpha", "beta", "value", "other", "start", "end")
    return sized | {name: size(args[name]) for name in scales if args.get(name) is not None}


def _same_on_magnitudes(op: Any, args: Args, results: list[Tensor]) -> Any:
    """For a sum of products, the op itself adds up the sizes of its terms."""
    return op(**_magnitudes(args))


def _scaled_product(op: Any, args: Args, results: list[Tensor]) -> Any:
    """Unbounded where one order of multiplying leaves the range of fp32 and another does not."""
    sizes, limits = _magnitudes(args), torch.finfo(torch.float32)
    terms = op(**sizes)
    unscaled = op(**sizes | {"self": torch.zeros_like(terms), "value": 1})
    for part in (unscaled, sizes["tensor1"] * sizes.get("value", 1)):
        leaves = (part > limits.max) | ((part > 0) & (part < limits.tiny))
        terms = torch.where(leaves, torch.inf, terms)
    return terms


def _floats(args: Args) -> list[Tensor]:
    return [a for a in args.values() if isinstance(a, Tensor) and a.is_floating_point()]


def _of(formula: Callable[..., Any], *names: str) -> Terms:
    """Terms from the magnitudes of the named arguments; one that is left out counts as 1."""
    return lambda op, args, results: formula(
        *(1 if args.get(name) is None else abs(args[name]) for name in names)
    )


def _size(*names: str) -> Terms:
    return _of(lambda *sizes: sum(sizes), *names)


def _one(op: Any, args: Args, results: list[Tensor]) -> Any:
    return 1.0


def _peak(tensor: Tensor) -> Any:
    return tensor.double().abs().amax() if tensor.numel() else 0.0


def _largest_result(op: Any, args: Args, results: list[Tensor]) -> Any:
    return [_peak(result) for result in results]


def _largest_operand(op: Any, args: Args, results: list[Tensor]) -> Any:
    return sum(_peak(tensor) for tensor in _floats(args)) + 1


def _product_of_operands(op: Any, args: Args, results: list[Tensor]) -> Any:
    """For a loss or a normalisation, whose terms multiply an element of each operand."""
    size: Any = 1.0
    for tensor in _floats(args):
        size = size * (_peak(tensor) + 1)
    return size


def _summed_loss(op: Any, args: Args, results: list[Tensor]) -> Any:
    summed = args.get("reduction") == torch.nn._reduction.get_enum("sum")
    return _product_of_operands(op, args, results) * (args["self"].numel() if summed else 1)


def _gradient_sum(op: Any, args: Args, results: list[Tensor]) -> Any:
    """For a backward op that subtracts a sum of the incoming gradient from each element."""
    gradient, *_ = _floats(args)
    size = gradient.abs().sum()
    for name in ("weight", "rstd", "save_invstd"):
        if args.get(name) is not None:
            size = size * (_peak(args[name]) + 1)
    return size


def _partial_products(
    op: Any, args: Args, results: list[Tensor], held_in: torch.dtype = torch.float32
) -> Any:
    """Unbounded where some order of multiplying leaves the range of the accumulator."""
    sizes, limits = args["self"].abs(), torch.finfo(held_in)
    top = op(**args | {"self": sizes.clamp(min=1)})
    bottom = op(**args | {"self": torch.where(sizes == 0, 1.0, sizes.clamp(max=1))})
    return torch.where((top > limits.max) | (bottom < limits.tiny), torch.inf, 0.0)


def _scatter_terms(op: Any, args: Args, results: list[Tensor]) -> Any:
    if args.get("reduce") != "prod":
        return _same_on_magnitudes(op, args, results)
    return _partial_products(op, args | {"src": args["src"].abs().clamp(min=1)}, results)


def _condition_number(op: Any, args: Args, results: list[Tensor]) -> Any:
    return torch.linalg.cond(args["A"]).amax() * _peak(results[0])


def _exponent(op: Any, args: Args, results: list[Tensor]) -> Any:
    """exp(y) computed from a rounded y is off by |y| units."""
    size = results[0].abs()
    return size * size.log().abs().nan_to_num(0, 0, 0)


UNBOUNDED = Bound()
_EXACT = Bound(pointwise=True)
_BASIC = Bound(BASIC_ULPS, pointwise=True)
_LIBRARY = Bound(LIBRARY_ULPS, pointwise=True)
_FORMULA = Bound(FORMULA_ULPS, pointwise=True, compound=True)
_SPECIAL = replace(_FORMULA, ulps=SPECIAL_ULPS, terms=_one, conditioned=True)
_ARITHMETIC = Bound(DIVIDE_ULPS, pointwise=True, compound=True)
_MOVE = Bound(local=True)
_LINEAR = Bound(DIVIDE_ULPS, _same_on_magnitudes, compound=True, accumulates=True, local=True)
_SCATTERED_SUM = replace(_LINEAR, rounds_inside=True)  # atomic adds, in the result's own dtype
_STATISTIC = Bound(LIBRARY_ULPS, compound=True, accumulates=True, conditioned=True)
_NORM = replace(_STATISTIC, power=2)
_LOSS = replace(_STATISTIC, terms=_summed_loss, conditioned=False)
# Two of several gradients that autograd adds up, in an order that a compiler need not keep.
PARTIAL_GRADIENT = replace(_ARITHMETIC, terms=_size("self", "other"), rounds_inside=True)
_GRADIENT = "grad_output"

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
    "erf": replace(_LIBRARY, terms=_one),  # ATen's vector erf bounds only its absolute error
    "rsqrt erfc ldexp": replace(_LIBRARY, compound=True),
    "erfinv": replace(_LIBRARY, compound=True, conditioned=True),
    "sin cos tan": replace(_LIBRARY, periodic=True),
    "exp exp2": replace(_LIBRARY, terms=_exponent),
    "pow sigmoid silu mish": replace(_LIBRARY, terms=_exponent, compound=True),
    "leaky_relu leaky_relu_backward _prelu_kernel _prelu_kernel_backward": _ARITHMETIC,
    "rrelu_with_noise rrelu_with_noise_functional rrelu_with_noise_backward": _ARITHMETIC,
    "softshrink": replace(_ARITHMETIC, terms=_size("self")),
    "lerp": replace(
        _ARITHMETIC, terms=_of(lambda a, b, w: (a + b) * (w + 1), "self", "end", "weight")
    ),
    "addcmul addcdiv": replace(_ARITHMETIC, terms=_scaled_product),
    "hardsigmoid": replace(_ARITHMETIC, terms=_one),
    "hardswish gelu": replace(_FORMULA, terms=_size("self")),
    "elu celu softplus xlogy special_xlog1py special_entr log_sigmoid_forward": _FORMULA,
    "logit sinc logaddexp logaddexp2": replace(_FORMULA, terms=_one, conditioned=True),
    """sigmoid_backward tanh_backward logit_backward softplus_backward elu_backward
    hardswish_backward gelu_backward silu_backward mish_backward
    log_sigmoid_backward""": replace(_FORMULA, terms=_size(_GRADIENT)),
    "hardsigmoid_backward": replace(_FORMULA, terms=_size(_GRADIENT), fp32_constants=True),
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
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d""": Bound(either_zero=True),
    "arange linspace": Bound(DIVIDE_ULPS, _largest_result, compound=True, rounds_inside=True),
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
    "scatter_reduce": replace(_SCATTERED_SUM, terms=_scatter_terms, local=False),
    "prod": replace(_LINEAR, terms=_partial_products),
    # Eager's own scans on a GPU keep partial results in their dtype.
    "cumsum": replace(_LINEAR, rounds_inside=True),
    "cumprod": replace(_LINEAR, terms=_partial_products, rounds_inside=True),
    # The weights of a resampling are rounded too, which shifts a share of any input.
    """upsample_linear1d upsample_linear1d_backward upsample_bilinear2d upsample_bilinear2d_backward
    upsample_trilinear3d upsample_trilinear3d_backward
    upsample_bicubic2d upsample_bicubic2d_backward grid_sampler_2d""": replace(
        _LINEAR, terms=_largest_operand, local=False
    ),
    "glu glu_backward": replace(_STATISTIC, terms=_largest_operand, accumulates=False),
    "softmax _softmax _safe_softmax": replace(_STATISTIC, terms=_exponent),
    "log_softmax _log_softmax logsumexp logcumsumexp _logcumsumexp": replace(
        _STATISTIC, terms=_one
    ),
    "_softmax_backward_data _log_softmax_backward_data": replace(_STATISTIC, terms=_gradient_sum),
    "var std linalg_vector_norm norm dist renorm _weight_norm_interface": _NORM,
    "linalg_cross": replace(_LINEAR, terms=_product_of_operands, local=False),
    "var_mean std_mean": replace(_NORM, terms=lambda op, args, _: [0.0, _peak(args["self"])]),
    """native_layer_norm native_group_norm native_batch_norm _native_batch_norm_legit
    _native_batch_norm_legit_no_training _batch_norm_no_update cudnn_batch_norm
    _native_batch_norm_legit_functional _fused_rms_norm""": replace(_NORM, terms=_largest_operand),
    """native_layer_norm_backward native_group_norm_backward native_batch_norm_backward
    cudnn_batch_norm_backward _fused_rms_norm_backward""": replace(_NORM, terms=_gradient_sum),
    "mse_loss smooth_l1_loss huber_loss": replace(_NORM, conditioned=False),
    "mse_loss_backward smooth_l1_loss_backward huber_loss_backward": Bound(
        LIBRARY_ULPS, compound=True
    ),
    """soft_margin_loss soft_margin_loss_backward binary_cross_entropy
    binary_cross_entropy_with_logits multi_margin_loss multi_margin_loss_backward""": _LOSS,
    "binary_cross_entropy_backward": replace(_LOSS, fp32_constants=True),
    """_scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_flash_attention_for_cpu_backward""": replace(
        _NORM, terms=_product_of_operands, rounds_inside=True
    ),
    "linalg_inv_ex _linalg_solve_ex": replace(_STATISTIC, terms=_condition_number),
}
BOUNDS = {name: bound for names, bound in _TABLE.items() for name in names.split()}
_ON_DEVICE = """native_batch_norm cudnn_batch_norm cudnn_batch_norm_backward log_sigmoid_backward
    _fused_rms_norm _fused_rms_norm_backward"""
BOUNDS |= {name: replace(BOUNDS[name], on_device=True) for name in _ON_DEVICE.split()}


@dataclass(frozen=True)
class Variant:
    """A use of an op that has another bound than the op's name gives."""

    name: str
    reason: str
    applies: Callable[[Step, Bound], object]
    bound: Callable[[Step, Bound], Bound]


def _order(step: Step) -> float:
    return float(abs(step.args.get("ord") or step.args.get("p") or 2))


def _gives_fp16(step: Step) -> bool:
    return any(out and out.dtype is torch.float16 for out in step.outs)


_SCALED_SUM = _of(lambda a, b, alpha: (a + b) * (alpha + 1), "self", "other", "alpha")
VARIANTS = (
    Variant(
        "rounding mode",
        "A division that rounds to a whole number is exact.",
        lambda step, _: step.args.get("rounding_mode"),
        lambda *_: BOUNDS["floor_divide"],
    ),
    Variant(
        "alpha",
        "With `alpha`, a sum has a product in it, which may be rounded or fused.",
        lambda step, bound: bound is _BASIC and step.args.get("alpha", 1) != 1,
        lambda *_: replace(_ARITHMETIC, terms=_SCALED_SUM),
    ),
    Variant(
        "decimals",
        "Rounding to decimals scales its operand first, which can tip a half either way.",
        lambda step, _: step.args.get("decimals"),
        lambda *_: replace(_ARITHMETIC, conditioned=True),
    ),
    Variant(
        "scattered sum",
        "An accumulating store and a transposed convolution add their terms in any order.",
        lambda step, _: step.args.get("accumulate") or step.args.get("transposed"),
        lambda *_: _SCATTERED_SUM,
    ),
    Variant(
        "high order",
        "The powers in a norm of a high order leave the range sooner than squares.",
        lambda step, bound: bound is _NORM and 2 < _order(step) < math.inf,
        lambda step, bound: replace(bound, power=_order(step)),
    ),
    Variant(
        "fp16 partial products",
        "A scan may keep its partial products in fp16, whose range is small.",
        lambda step, _: step.name == "cumprod" and _gives_fp16(step),
        lambda _, bound: replace(bound, terms=partial(_partial_products, held_in=torch.float16)),
    ),
    Variant(
        "fp16 partial sums",
        "A scan or an atomic add may keep its partial sums in fp16, whose range is small.",
        lambda step, bound: bound.rounds_inside and bound.accumulates and _gives_fp16(step),
        lambda _, bound: replace(bound, ceiling=torch.finfo(torch.float16).max),
    ),
)


def bound_of(step: Step) -> Bound:
    if step.op is None or step.op.namespace != "aten":
        return UNBOUNDED
    is_binary = step.name in ("max", "min") and "other" in step.args
    bound = BOUNDS.get("maximum" if is_binary else step.name, UNBOUNDED)
    for variant in VARIANTS:
        if variant.applies(step, bound):
            bound = variant.bound(step, bound)
    return bound
