"""A correct compiler, as the Dynamo back end `correct`: any bug reported against it is false.

It runs the ATen graph op by op, keeps 16-bit intermediates in fp32 as Inductor does, and adds up
sums and matrix products in reverse order. It shares no code with the oracle.
"""

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils._pytree import tree_map

aten = torch.ops.aten
HALVES = (torch.bfloat16, torch.float16)
# These look at the bits, limits or layout of their operand's own dtype.
IN_OWN_DTYPE = {aten.nan_to_num, aten.nextafter, aten.as_strided, aten.as_strided_scatter}


def is_half(value):
    return isinstance(value, torch.Tensor) and value.dtype in HALVES


def declared(node):
    return node.meta.get("val") if isinstance(node, torch.fx.Node) else node


def narrowed(value, like):
    if isinstance(value, list | tuple) and isinstance(like, list | tuple):
        return [narrowed(v, k) for v, k in zip(value, like, strict=True)]
    return value.to(like.dtype) if is_half(like) and isinstance(value, torch.Tensor) else value


def widened(value):
    if isinstance(value, torch.dtype):
        return torch.float32 if value in HALVES else value
    return value.float() if is_half(value) else value


def needs_eagers_dtypes(node):
    """A Python or 0-d scalar must be rounded as eager rounds it, so such an op stays as it is."""
    if node.target is aten.view.dtype or node.target.overloadpacket in IN_OWN_DTYPE:
        return True
    operands = [declared(arg) for arg in node.all_input_nodes]
    types = {t.dtype for t in operands if isinstance(t, torch.Tensor)}
    if len(types) > 1 and any(isinstance(t, torch.Tensor) and not t.dim() for t in operands):
        return True
    scalars = [*node.args, *node.kwargs.values()]
    inexact = any(
        isinstance(s, int | float)
        and any(torch.tensor(float(s), dtype=h).item() != s for h in HALVES)
        for s in scalars
    )
    return inexact or not all(isinstance(t, torch.Tensor) for t in operands)


def reordered(op, args, kwargs):
    if op.overloadpacket in (aten.sum, aten.mean, aten.nansum) and args[0].is_floating_point():
        dims = args[1] if len(args) > 1 and args[1] else range(args[0].dim())
        return op(args[0].flip(list(dims)) if args[0].dim() else args[0], *args[1:], **kwargs)
    if op in (aten.mm.default, aten.bmm.default):
        return op(args[0].flip(-1), args[1].flip(-2))
    return op(*args, **kwargs)


class Widening(torch.fx.Interpreter):
    def run_node(self, node):
        if node.op == "output":
            (results,), _ = self.fetch_args_kwargs_from_env(node)
            return narrowed(results, [declared(arg) for arg in node.args[0]])
        if not isinstance(node.target, torch._ops.OpOverload):
            return super().run_node(node)
        exact = torch.fx.node.map_arg(
            (node.args, node.kwargs), lambda arg: narrowed(self.env[arg], declared(arg))
        )
        own = node.target(*exact[0], **exact[1])
        if needs_eagers_dtypes(node):
            return own
        args, kwargs = tree_map(widened, self.fetch_args_kwargs_from_env(node))
        wide = reordered(node.target, args, kwargs)
        if isinstance(own, torch.Tensor) and wide.stride() != own.stride():
            dense = 0 not in own.stride() and not node.target.is_view
            return torch.empty_like(own, dtype=wide.dtype).copy_(wide) if dense else own
        return wide


def compile_graph(graph, inputs):
    def run(*args):
        with torch.autocast("cpu", enabled=False):
            return Widening(graph).run(*args)

    return make_boxed_func(run)


torch._dynamo.register_backend(aot_autograd(fw_compiler=compile_graph), name="correct")
