"""The public functions that a long program may call by name, with any operands and keywords.

A name is a namespace and a word: `F.conv2d`, `torch.cat`, `linalg.norm`, `Tensor.view`, or
`Tensor.add_`, which writes. Only the listed words and the catalogue's own are allowed, since a
store is data, and `torch.load` is a public function too.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from dtfuzz.ops.spec import Op

FAMILY = "function"
NAMESPACES = {
    "torch": "torch",
    "F": "F",
    "Tensor": "{0}",
    "special": "torch.special",
    "linalg": "torch.linalg",
    "fft": "torch.fft",
    "masked": "torch.masked",
}
_WORDS = """
_batch_norm_with_update _chunk_cat _foreach_abs _foreach_add _foreach_addcdiv _foreach_addcmul
_foreach_clamp_max _foreach_clamp_min _foreach_copy _foreach_div _foreach_lerp _foreach_max
_foreach_maximum _foreach_minimum _foreach_mul _foreach_neg _foreach_norm _foreach_pow
_foreach_reciprocal _foreach_sign _foreach_sqrt _foreach_sub _foreach_zero _int_mm
_native_batch_norm_legit _scaled_mm _segment_reduce _softmax_backward_data _unsafe_masked_index
_unsafe_masked_index_put_accumulate _weight_int8pack_mm _weight_norm
adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool3d addbmm affine_grid alias_copy allclose
alpha_dropout argwhere as_strided as_strided_copy as_strided_scatter atleast_1d atleast_2d
atleast_3d avg_pool3d bernoulli bfloat16 bilinear bincount block_diag bool broadcast_tensors
broadcast_to byte cartesian_prod cauchy channel_shuffle char clip column_stack combinations concat
conj constant_pad_nd conv3d conv_transpose2d conv_transpose3d corrcoef cov cross
cumulative_trapezoid diag diagflat diagonal_copy diagonal_scatter double dropout dropout1d dropout2d
dropout3d dsplit dstack embedding_bag empty_like equal expand_as expand_copy exponential
feature_alpha_dropout fftshift fliplr flipud float fold fractional_max_pool2d fractional_max_pool3d
gaussian_nll_loss geometric gradient grid_sample grid_sampler_2d grid_sampler_3d half hash_tensor
histc hsplit hstack ifftshift igamma igammac index_reduce int isreal item linear_cross_entropy
local_response_norm log_normal logspace long lp_pool2d masked_select matrix_exp matrix_norm
max_pool3d max_unpool1d max_unpool2d max_unpool3d meshgrid mode multi_dot
multi_head_attention_forward multinomial mvlgamma narrow_copy native_batch_norm native_group_norm
native_layer_norm new_ones new_zeros nonzero nonzero_static norm normal one_hot ones permute
permute_copy pixel_shuffle pixel_unshuffle polygamma put rand rand_like randint randint_like randn
randn_like randperm ravel real renorm repeat reshape_as resolve_conj resolve_neg
scaled_dot_product_attention short split split_with_sizes split_with_sizes_copy squeeze_copy
sum_to_size t t_copy tensor_split tensordot transpose_copy trapz triplet_margin_with_distance_loss
type unbind unbind_copy unflatten unfold_copy uniform unique unique_consecutive unsafe_chunk
unsafe_split unsqueeze_copy upsample_bilinear upsample_nearest vdot view_as view_copy vsplit vstack
zero zeros
"""
PROPERTIES = ("T", "mT", "H", "mH")
# The catalogue op that a function counts as, for `--skip-ops` and `triage --op`, if not its own.
_SAME_AS = {
    "view": "reshape",
    "permute": "transpose",
    "split": "chunk",
    "unbind": "select",
    "topk": "topk_values",
    "max": "max_values",
    "min": "min_values",
    "interpolate": "interpolate_nearest",
    "repeat": "tile",
    "concat": "cat",
    "clip": "clamp",
} | dict.fromkeys(("float", "half", "bfloat16", "double", "long", "int", "bool", "type"), "to")


def words(catalogue: Mapping[str, Op]) -> frozenset[str]:
    called = (word for op in catalogue.values() for word in re.findall(r"\.(\w+)\(", op.template))
    return frozenset((*_WORDS.split(), *(word for word in called if not word.startswith("__"))))


def entry(name: str, allowed: frozenset[str], catalogue: Mapping[str, Op]) -> Op | None:
    """None if no function has this name."""
    namespace, _, word = name.partition(".")
    if namespace == "Tensor" and word in PROPERTIES:
        return Op(name, f"{{0}}.{word}", (), FAMILY, "transpose", is_variadic=True)
    stem = word.removesuffix("_")
    if namespace not in NAMESPACES or stem not in allowed:
        return None
    same_as = _SAME_AS.get(stem, stem if stem in catalogue else None)
    template = f"{NAMESPACES[namespace]}.{word}(...)"
    return Op(name, template, (), FAMILY, same_as, writes=stem != word, is_variadic=True)
