"""Normalisations, softmax and distances."""

from dtfuzz.dtypes import Domain
from dtfuzz.ops.spec import DIM, DTYPE, MATRIX, TWIN, VECTOR, Lead, Other, Typed, call, one_of, op

FAMILY = "normalisation"
_EPS = one_of(1e-5, 1e-12, 0.1)
_LAST = Other(shape=lambda shape, dim: shape[-1:], typed=Typed.AS_LEAD)
_CHANNEL = Other(shape=lambda shape, dim: shape[1:2], typed=Typed.AS_LEAD)
_VARIANCE = Other(shape=_CHANNEL.shape, typed=Typed.AS_LEAD, domain=Domain.POSITIVE)
OPS = (
    call("torch.softmax", VECTOR, DIM, weight=2),
    call("torch.log_softmax", VECTOR, DIM),
    call("F.softmin", VECTOR, DIM, weight=0.5),
    op("softmax_dtype", "torch.softmax({0}, {1}, dtype={2})", VECTOR, DIM, DTYPE),
    op("layer_norm", "F.layer_norm({0}, {0}.shape[-1:], eps={1})", VECTOR, _EPS),
    op("layer_norm_affine", "F.layer_norm({0}, {0}.shape[-1:], {1}, {2})", VECTOR, _LAST, _LAST),
    op("rms_norm", "F.rms_norm({0}, {0}.shape[-1:], {1}, {2})", VECTOR, _LAST, _EPS),
    op("group_norm", "F.group_norm({0}, 1, {1}, {2})", MATRIX, _CHANNEL, _CHANNEL),
    op("instance_norm", "F.instance_norm({0})", Lead(min_rank=3), weight=0.5),
    op("batch_norm", "F.batch_norm({0}, None, None, training=True)", MATRIX),
    call("F.batch_norm", MATRIX, _CHANNEL, _VARIANCE, name="batch_norm_eval"),
    call("F.normalize", VECTOR, one_of(2.0, 1.0), DIM),
    call("F.cosine_similarity", VECTOR, TWIN, DIM),
    call("F.pairwise_distance", VECTOR, TWIN, weight=0.5),
)
