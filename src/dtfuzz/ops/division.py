"""Every way to divide."""

from dtfuzz.ops.spec import EITHER, Y_OR_NUM, X, call, op

FAMILY = "division"
OPS = (
    call("torch.div", EITHER, Y_OR_NUM, weight=3),
    op("div_operator", "{0} / {1}", EITHER, Y_OR_NUM, same_as="div", weight=2),
    call("torch.true_divide", X, Y_OR_NUM, weight=0.5),
    op("div_floor", "torch.div({0}, {1}, rounding_mode='floor')", EITHER, Y_OR_NUM, weight=2),
    op("div_trunc", "torch.div({0}, {1}, rounding_mode='trunc')", EITHER, Y_OR_NUM, weight=2),
    call("torch.floor_divide", X, Y_OR_NUM, weight=2),
    op("floor_divide_operator", "{0} // {1}", EITHER, Y_OR_NUM, same_as="floor_divide"),
    call("torch.remainder", EITHER, Y_OR_NUM, weight=2),
    op("remainder_operator", "{0} % {1}", EITHER, Y_OR_NUM, same_as="remainder"),
    call("torch.fmod", X, Y_OR_NUM, weight=2),
)
