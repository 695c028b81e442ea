"""Small convolutions, pools and resampling."""

from dtfuzz.ops.spec import FLAG, Lead, Other, Typed, call, one_of, op

FAMILY = "convolution"
_SIGNAL = Lead(min_rank=3, max_rank=3)
_IMAGE = Lead(min_rank=3, max_rank=4)
_BATCH = Lead(min_rank=4)
_WINDOW = one_of(2, 3, 1)
_SIZE = one_of(2, 1, 3, 7)
_PAD = one_of(0, 1)
_FILTER_1D = Other(lambda shape, dim: (2, shape[-2], 3), Typed.AS_LEAD)
_FILTER_2D = Other(lambda shape, dim: (2, shape[-3], 2, 2), Typed.AS_LEAD)
_FILTER_BACK = Other(lambda shape, dim: (shape[-2], 2, 3), Typed.AS_LEAD)
_POOLED = "({0}, {1}, padding={2}, ceil_mode={3})"
OPS = (
    op("conv1d", "F.conv1d({0}, {1}, padding={2})", _SIGNAL, _FILTER_1D, _PAD, weight=0.7),
    op("conv2d", "F.conv2d({0}, {1}, padding={2})", _IMAGE, _FILTER_2D, _PAD, weight=0.7),
    call("F.conv_transpose1d", _SIGNAL, _FILTER_BACK, weight=0.3),
    *(
        op(name, f"F.{name}{_POOLED}", lead, _WINDOW, _PAD, FLAG, weight=0.7)
        for kind in ("avg", "max")
        for n, lead in enumerate((_SIGNAL, _IMAGE, _BATCH), 1)
        for name in [f"{kind}_pool{n}d"]
    ),
    call("F.adaptive_avg_pool1d", _SIGNAL, _SIZE, weight=0.5),
    call("F.adaptive_avg_pool2d", _IMAGE, _SIZE, weight=0.5),
    call("F.adaptive_max_pool2d", _IMAGE, _SIZE, weight=0.5),
    op("interpolate_nearest", "F.interpolate({0}, {1})", Lead(min_rank=3), _SIZE, weight=0.5),
    op(
        "interpolate_bilinear",
        "F.interpolate({0}, {1}, mode='bilinear', align_corners={2})",
        _BATCH,
        _SIZE,
        FLAG,
        weight=0.5,
    ),
    op(
        "interpolate_by_factor",
        "F.interpolate({0}, scale_factor={1}, mode={2})",
        Lead(min_rank=3),
        one_of(2, 0.5, 1.5, 1.1),
        one_of("nearest", "area", "nearest-exact"),
        weight=0.5,
    ),
    call("F.unfold", _BATCH, one_of(2, 1), name="im2col", weight=0.3),
)
