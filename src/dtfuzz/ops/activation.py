"""Activation functions."""

from dtfuzz.ops.spec import DIM, NUM, POSITIVE, VECTOR, Other, Typed, X, call, one_of, op

FAMILY = "activation"
_PLAIN = "relu6 selu silu mish hardswish hardsigmoid logsigmoid softsign tanhshrink"
OPS = (
    *(call(f"torch.{name}", X, weight=2) for name in ("relu", "sigmoid", "tanh")),
    *(call(f"F.{name}", X) for name in _PLAIN.split()),
    op("gelu", "F.gelu({0}, approximate={1})", X, one_of("none", "tanh"), weight=2),
    call("F.elu", X, NUM),
    call("F.celu", X, POSITIVE),
    call("F.leaky_relu", X, NUM),
    call("F.hardtanh", X, NUM, NUM),
    call("F.hardshrink", X, POSITIVE),
    call("F.softshrink", X, POSITIVE),
    call("F.softplus", X, POSITIVE, one_of(20, 1.7, 5)),
    call("F.threshold", X, NUM, NUM),
    call("F.prelu", X, Other(shape=lambda shape, dim: (1,), typed=Typed.AS_LEAD)),
    op("rrelu", "F.rrelu({0}, training=False)", X, weight=0.5),
    call("F.glu", VECTOR, DIM),
)
