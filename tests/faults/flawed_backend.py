"""A --setup file that registers `flawed`, a small Dynamo back end that runs eager's own kernels.

It has three flaws: it keeps bf16 sums in bf16, divides int64 through fp32, and ignores `alpha`.
It declines any graph that holds `erf`.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


def summed_in_bf16(x, dims=None, keepdim=False):
    dims = [dim % x.dim() for dim in dims or range(x.dim())]
    terms = x.movedim(dims, list(range(len(dims)))).flatten(0, len(dims) - 1)
    total = torch.zeros_like(terms[0])
    for term in terms:
        total = total + term
    return total.reshape(x.sum(dims, keepdim).shape)


def flawed(op, args, kwargs):
    """The wrong result, or None where the back end is right."""
    name = op.overloadpacket
    if name is aten.sum and kwargs.get("dtype") is None:
        is_flawed = args[0].dtype is torch.bfloat16 and args[0].dim() and args[0].numel()
        return summed_in_bf16(*args) if is_flawed else None
    if name is aten.floor_divide or (name is aten.div and kwargs.get("rounding_mode")):
        if torch.result_type(*args) is torch.int64:
            op(*args, **kwargs)  # which refuses a zero divisor
            return op(*(torch.as_tensor(arg).float() for arg in args), **kwargs).long()
    elif name in (aten.add, aten.sub) and kwargs.get("alpha", 1) != 1:
        op(*args, **kwargs)
        return op(*args)
    return None


class Flaws(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.changed = False  # a flaw has changed a result

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        wrong, right = flawed(op, args, kwargs or {}), op(*args, **kwargs or {})
        if wrong is None:
            return right
        self.changed |= not torch.equal(wrong.nan_to_num(), right.nan_to_num())
        return right.copy_(wrong)


def backend(graph, example_inputs):
    if any(node.target is torch.erf for node in graph.graph.nodes):
        raise NotImplementedError("no kernel for erf")

    def run(*args):
        with Flaws():
            return graph(*args)

    return run


if "flawed" not in torch.compiler.list_backends(exclude_tags=()):
    torch._dynamo.register_backend(backend, name="flawed")
