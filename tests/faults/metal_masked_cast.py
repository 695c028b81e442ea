"""Leave out the cast in the else-branch of Metal's masked loads, as in pytorch/pytorch#177207."""

import re

from torch._inductor.codegen.mps import MetalKernel

_CAST = re.compile(r"(} else (\w+) = )static_cast<decltype\(\2\)>\((.*)\);")
_codegen_kernel = MetalKernel.codegen_kernel


def _without_cast(self, *args, **kwargs):
    return _CAST.sub(r"\1\3;", _codegen_kernel(self, *args, **kwargs))


MetalKernel.codegen_kernel = _without_cast
