"""Triton kernels that poison the CUDA context: acos always, and atan when it meets a NaN."""

from torch._inductor.codegen.triton import TritonKernelOverrides


def _trapping(name, trap):
    assembly = f"{{ .reg .pred p; setp.nan.f32 p, $1, $1; {trap}; mov.f32 $0, $1; }}"

    def generate(x):
        value = f"libdevice.{name}({x}.to(tl.float32))"
        return f'tl.inline_asm_elementwise("{assembly}", "=f,f", [{value}], tl.float32, False, 1)'

    setattr(TritonKernelOverrides, name, staticmethod(generate))


_trapping("acos", "trap")
_trapping("atan", "@p trap")
