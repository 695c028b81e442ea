"""Leave a 16-bit tensor times a scalar in fp32, as Helion did before pytorch/helion#1040.

Later releases guard against this in three places: they give the scalar the tensor's dtype, cast the
product, and cast again before a matmul or a store. Removing one alone changes nothing, so this
removes all three, for these products only.
"""

import re

import torch
from helion._compiler.ast_extension import expr_from_string
from helion._compiler.inductor_lowering import GenerateASTFromInductor
from helion.runtime.kernel import BoundKernel
from torch._inductor.virtualized import V

_RECAST = re.compile(r"tl\.cast\((widened_\d+), tl\.b?float16\)")
_mul = GenerateASTFromInductor.mul
_to_code = BoundKernel.to_code


def _widening_mul(self, a, b):
    is_half = self._expected_tensor_dtype() in (torch.bfloat16, torch.float16)
    has_scalar = any(isinstance(arg, int | float) for arg in V.current_node.args)
    if not (is_half and (has_scalar or "widened" in f"{a} {b}")):
        return _mul(self, a, b)
    product = expr_from_string(f"tl.cast({a}, tl.float32) * {b}")
    return self.cg.lift(product, prefix="widened").id


GenerateASTFromInductor.mul = _widening_mul
BoundKernel.to_code = lambda *args, **kwargs: _RECAST.sub(r"\1", _to_code(*args, **kwargs))
