"""Loss functions."""

from dtfuzz.dtypes import Domain
from dtfuzz.ops.spec import NUM, POSITIVE, Lead, Op, Other, Slot, Typed, X, one_of, op, whole

FAMILY = "loss"
_REDUCTION = one_of("none", "mean", "sum")
_TARGET = Other(shape=whole)
_SIGNS = Other(shape=whole, typed=Typed.AS_LEAD, domain=Domain.SIGN)
_CHANCES = Other(shape=whole, typed=Typed.AS_LEAD, domain=Domain.UNIT)
_WEIGHT = Other(domain=Domain.POSITIVE)
_ROWS = Lead(min_rank=2, max_rank=2)
_ROW_SIGNS = Other(shape=lambda shape, dim: shape[:1], domain=Domain.SIGN)
_CLASSES = Other(
    shape=lambda shape, dim: shape[:1],
    typed=Typed.INT64,
    domain=Domain.INDEX,
    limit=lambda shape, dim: shape[1],
)
_CLASS_WEIGHT = Other(lambda shape, dim: shape[1:], Typed.AS_LEAD, domain=Domain.POSITIVE)


def _loss(function: str, *slots: Slot, name: str | None = None, **keywords: Slot) -> Op:
    keywords["reduction"] = _REDUCTION
    holes = [f"{{{n}}}" for n in range(len(slots))]
    holes += [f"{key}={{{n}}}" for n, key in enumerate(keywords, len(slots))]
    return op(name or function, f"F.{function}({', '.join(holes)})", *slots, *keywords.values())


_BCE_LOGITS = "binary_cross_entropy_with_logits"
OPS = (
    _loss("mse_loss", X, _TARGET),
    _loss("l1_loss", X, _TARGET),
    _loss("smooth_l1_loss", X, _TARGET, beta=POSITIVE),
    _loss("huber_loss", X, _TARGET, delta=POSITIVE),
    _loss("margin_ranking_loss", X, _TARGET, _SIGNS, margin=NUM),
    _loss("hinge_embedding_loss", X, _SIGNS, margin=NUM),
    _loss("soft_margin_loss", X, _SIGNS),
    _loss("binary_cross_entropy", Lead(domain=Domain.UNIT), _CHANCES),
    _loss(_BCE_LOGITS, X, _CHANCES),
    _loss(_BCE_LOGITS, X, _CHANCES, name="bce_logits_weight", weight=_WEIGHT),
    _loss(_BCE_LOGITS, X, _CHANCES, name="bce_logits_pos_weight", pos_weight=_WEIGHT),
    _loss("kl_div", X, _CHANCES),
    _loss("poisson_nll_loss", X, _TARGET),
    _loss("nll_loss", _ROWS, _CLASSES),
    _loss("nll_loss", _ROWS, _CLASSES, name="nll_loss_weight", weight=_CLASS_WEIGHT),
    _loss("cross_entropy", _ROWS, _CLASSES, label_smoothing=one_of(0.0, 0.1)),
    _loss("multi_margin_loss", _ROWS, _CLASSES, margin=POSITIVE),
    _loss("multilabel_soft_margin_loss", _ROWS, _CHANCES),
    _loss("cosine_embedding_loss", _ROWS, _TARGET, _ROW_SIGNS, margin=NUM),
    _loss("triplet_margin_loss", _ROWS, _TARGET, _TARGET, margin=POSITIVE),
)
