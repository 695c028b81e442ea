"""Pointwise arithmetic on two or three operands, other than division."""

from dtfuzz.ops.spec import EITHER, MASK, NUM, PEER, Y_OR_NUM, X, Y, call, one_of, op

FAMILY = "arithmetic"
_OF_TENSORS = "maximum minimum fmax fmin atan2 hypot logaddexp logaddexp2 ldexp nextafter gcd lcm"
OPS = (
    # Nearly every model holds these, and they are what other ops get fused with.
    *(call(f"torch.{name}", X, Y_OR_NUM, weight=4) for name in ("add", "sub", "mul")),
    op("add_operator", "{0} + {1}", EITHER, Y_OR_NUM, same_as="add", weight=2),
    op("sub_operator", "{0} - {1}", EITHER, Y_OR_NUM, same_as="sub", weight=2),
    op("mul_operator", "{0} * {1}", EITHER, Y_OR_NUM, same_as="mul", weight=2),
    op("add_alpha", "torch.add({0}, {1}, alpha={2})", X, Y_OR_NUM, NUM),
    op("sub_alpha", "torch.sub({0}, {1}, alpha={2})", X, Y_OR_NUM, NUM),
    call("torch.rsub", X, Y_OR_NUM),
    call("torch.pow", EITHER, Y_OR_NUM, weight=2),
    op("pow_operator", "{0} ** {1}", EITHER, Y_OR_NUM, same_as="pow"),
    op("pow_small", "torch.pow({0}, {1})", X, one_of(2, 3, -1, -2, 0.5, -0.5, 0, 1, 2.0, 7)),
    call("torch.float_power", X, Y_OR_NUM, weight=0.5),
    *(call(f"torch.{name}", X, Y) for name in _OF_TENSORS.split()),
    call("torch.copysign", X, Y_OR_NUM),
    call("torch.heaviside", X, PEER),
    call("torch.xlogy", EITHER, Y_OR_NUM),
    call("torch.special.xlog1py", EITHER, Y_OR_NUM),
    call("torch.lerp", X, PEER, Y_OR_NUM, weight=2),
    op("addcmul", "torch.addcmul({0}, {1}, {2}, value={3})", X, Y, Y, NUM),
    op("addcdiv", "torch.addcdiv({0}, {1}, {2}, value={3})", X, Y, Y, NUM),
    call("torch.clamp", X, NUM, NUM, weight=2),
    call("torch.clamp", X, Y, Y, name="clamp_tensor"),
    call("torch.clamp_min", X, Y_OR_NUM),
    call("torch.clamp_max", X, Y_OR_NUM),
    call("torch.where", MASK, EITHER, Y_OR_NUM, weight=3),
    call("torch.masked_fill", X, MASK, NUM, weight=2),
)
