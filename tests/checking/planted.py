"""Source text of back ends that run ATen graphs in eager, each with one op made wrong."""

BACKENDS = """\
import ctypes, time, torch
from torch._dynamo.backends.common import aot_autograd

aten = torch.ops.aten


def planting(op, fault):
    def compiler(graph, inputs):
        if fault is None and graph.graph.find_nodes(op="call_function", target=op):
            raise ValueError("cannot lower it")

        class Faulty(torch.fx.Interpreter):
            def call_function(self, target, args, kwargs):
                result = super().call_function(target, args, kwargs)
                return fault(result) if target is op else result

        return lambda *args: Faulty(graph).run(*args)

    return aot_autograd(fw_compiler=compiler)


for name, (op, fault) in {
    "wrong_sin": (aten.sin.default, lambda result: result + 0.25),
    "rounded_sin": (aten.sin.default, lambda result: result * (1 + 2**-22)),
    "wrong_tanh_grad": (aten.tanh_backward.default, lambda result: result * 2),
    "finite_sin": (aten.sin.default, torch.nan_to_num),
    "wide_sin": (aten.sin.default, torch.Tensor.double),
    "no_sin": (aten.sin.default, None),
    "fatal_sin": (aten.sin.default, lambda result: ctypes.string_at(0)),
    "endless_sin": (aten.sin.default, lambda result: time.sleep(600)),
}.items():
    if name not in torch.compiler.list_backends():
        backend = planting(op, fault)
        torch._dynamo.register_backend(lambda *args, backend=backend: backend(*args), name=name)
"""
