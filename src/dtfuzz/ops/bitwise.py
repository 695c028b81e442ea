"""Bitwise logic and shifts."""

from dtfuzz.ops.spec import EITHER, Y_OR_NUM, X, call, one_of, op

FAMILY = "bitwise"
_SYMBOLS = {"and": "&", "or": "|", "xor": "^", "left_shift": "<<", "right_shift": ">>"}
_COUNTS = one_of(1, 0, 3, 7, 8, 15, 31, 32, 63, 64)
OPS = (
    *(call(f"torch.bitwise_{name}", EITHER, Y_OR_NUM) for name in _SYMBOLS),
    *(
        op(f"{n}_operator", f"{{0}} {s} {{1}}", EITHER, Y_OR_NUM, same_as=f"bitwise_{n}")
        for n, s in _SYMBOLS.items()
    ),
    call("torch.bitwise_not", X),
    op("left_shift_by", "{0} << {1}", X, _COUNTS, same_as="bitwise_left_shift"),
    op("right_shift_by", "{0} >> {1}", X, _COUNTS, same_as="bitwise_right_shift"),
)
