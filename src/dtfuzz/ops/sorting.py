"""Sorting, selection by rank, and search."""

from dtfuzz.ops.spec import DIM, FLAG, VECTOR, Derived, Other, X, op

FAMILY = "sorting"
_RANK = Derived(lambda shape, dim: tuple(k for k in (1, 2, shape[dim]) if 0 < k <= shape[dim]))
_EDGES = Other(shape=lambda shape, dim: (5,))
OPS = (
    op("sort", "torch.sort({0}, {1}, {2}).values", VECTOR, DIM, FLAG),
    op("argsort", "torch.argsort({0}, dim={1}, descending={2}, stable=True)", VECTOR, DIM, FLAG),
    op("msort", "torch.msort({0})", VECTOR, weight=0.3),
    *(
        op(f"{name}_{part}", f"torch.{name}({{0}}, {{2}}, {{1}}).{part}", VECTOR, DIM, _RANK)
        for name in ("topk", "kthvalue")
        for part in ("values", "indices")
    ),
    op("median", "torch.median({0}, {1}).values", VECTOR, DIM, weight=0.5),
    op("median_all", "torch.median({0})", X, weight=0.5),
    op("nanmedian", "torch.nanmedian({0}, {1}).values", VECTOR, DIM, weight=0.3),
    op("bucketize", "torch.bucketize({0}, {1}.sort().values, right={2})", X, _EDGES, FLAG),
    op("searchsorted", "torch.searchsorted({1}.sort().values, {0}, right={2})", X, _EDGES, FLAG),
)
