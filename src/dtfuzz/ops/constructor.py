"""Constants made inside the graph. The lead operand gives only a shape and a device."""

from dtfuzz.ops.spec import DTYPE, NUM, VECTOR, X, call, one_of, op

FAMILY = "constructor"
_ON = "device={0}.device"
OPS = (
    op("full", f"torch.full({{0}}.shape, {{1}}, dtype={{2}}, {_ON})", X, NUM, DTYPE, weight=3),
    op("full_default", f"torch.full({{0}}.shape, {{1}}, {_ON})", X, NUM),
    op("tensor", f"torch.tensor({{1}}, dtype={{2}}, {_ON})", X, NUM, DTYPE),
    op("scalar_tensor", f"torch.scalar_tensor({{1}}, dtype={{2}}, {_ON})", X, NUM, DTYPE),
    op("arange", f"torch.arange({{0}}.shape[-1], dtype={{1}}, {_ON})", VECTOR, DTYPE, weight=2),
    op(
        "arange_step",
        f"torch.arange({{1}}, {{1}} + {{0}}.shape[-1] * {{2}}, {{2}}, dtype={{3}}, {_ON})",
        VECTOR,
        one_of(0, -7, 250, 2**24, 2**31 - 4, 0.5),
        one_of(1, 3, -2, 0.25, 1000),
        DTYPE,
    ),
    op(
        "linspace",
        f"torch.linspace({{1}}, {{2}}, {{0}}.shape[-1], dtype={{3}}, {_ON})",
        VECTOR,
        NUM,
        NUM,
        DTYPE,
    ),
    op("eye", f"torch.eye({{0}}.shape[-1], dtype={{1}}, {_ON})", VECTOR, DTYPE, weight=0.5),
    call("torch.zeros_like", X),
    call("torch.ones_like", X),
    call("torch.full_like", X, NUM, weight=2),
    op("new_full", "{0}.new_full({0}.shape, {1})", X, NUM, same_as="full_like"),
    call("torch.fill", X, NUM),
)
