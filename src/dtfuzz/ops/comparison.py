"""Comparisons and predicates."""

from dtfuzz.ops.spec import EITHER, PEER, VECTOR, Y_OR_NUM, X, Y, call, op

FAMILY = "comparison"
_SYMBOLS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_PREDICATES = "isnan isinf isfinite isposinf isneginf signbit logical_not"
OPS = (
    *(call(f"torch.{name}", X, Y_OR_NUM, weight=1.5) for name in _SYMBOLS),
    *(
        op(f"{name}_operator", f"{{0}} {sign} {{1}}", EITHER, Y_OR_NUM, same_as=name, weight=0.5)
        for name, sign in _SYMBOLS.items()
    ),
    *(call(f"torch.{name}", X) for name in _PREDICATES.split()),
    *(call(f"torch.logical_{name}", X, Y) for name in ("and", "or", "xor")),
    call("torch.isclose", X, PEER),
    call("torch.isin", VECTOR, Y),
)
