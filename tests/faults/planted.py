"""Compiler faults for testing dtfuzz. `setup_text` gives a --setup file that plants some of them.

torch is imported only by the faults themselves, so that the table can be read without it.
"""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Fault:
    op: str  # in the catalogue
    blame: str
    plant: object


FAULTS = {}


def setup_text(*names):
    return Path(__file__).read_text() + "".join(f"\nFAULTS[{name!r}].plant()" for name in names)


def fault(op, blame="compiled"):
    def register(plant):
        FAULTS[plant.__name__] = Fault(op, blame, plant)
        return plant

    return register


def lowering(op, aten=None):
    """A fault in an ATen op's lowering: `wrong(L, right, *args)` returns None to stay right."""

    def register(wrong):
        def plant():
            import torch
            from torch._inductor import lowering as module

            class L:
                def __getattr__(self, name):
                    return originals[getattr(torch.ops.aten, name)]

                def cast(self, x, dtype):
                    return module.to_dtype(x, getattr(torch, dtype))

            originals = dict(module.lowerings)
            originals |= {getattr(k, "overloadpacket", k): v for k, v in originals.items()}
            packet = getattr(torch.ops.aten, aten or op)
            for overload in (getattr(packet, name) for name in packet.overloads()):
                if right := module.lowerings.get(overload):

                    def patched(*args, right=right, **kwargs):
                        result = wrong(L(), lambda *a: right(*a, **kwargs), *args)
                        return right(*args, **kwargs) if result is None else result

                    module.lowerings[overload] = patched

        plant.__name__ = wrong.__name__
        return fault(op)(plant)

    return register


def dtype(x):
    return str(x.get_dtype()).removeprefix("torch.") if hasattr(x, "get_dtype") else ""


def is_fused(x):
    """Whether `x` is computed in the same kernel, by another op."""
    return type(getattr(getattr(x, "data", None), "data", None)).__name__ == "Pointwise"


def emit(name, code):
    from torch._inductor.codegen.cpp import CppOverrides, CppVecOverrides

    def override(x):
        return code.format(x=x)

    override.__name__ = name  # Inductor finds an override's scalar twin by its name
    for overrides in (CppOverrides, CppVecOverrides):
        setattr(overrides, name, staticmethod(override))


def decompose(name, wrong):
    import torch
    from torch._inductor import decomposition

    decomposition.decompositions[getattr(torch.ops.aten, name).default] = wrong


@lowering("abs")
def int64_through_double(L, right, x):
    return L.cast(right(L.cast(x, "float64")), "int64") if dtype(x) == "int64" else None


@lowering("atan")
def four_ulps_in_bf16(L, right, x):
    return L.mul(right(x), 1 + 2**-6) if dtype(x) == "bfloat16" else None


@lowering("gt")
def at_least_for_greater(L, right, x, y):
    return L.ge(x, y)


@lowering("asin")
def wrong_tail_lane(L, right, x):
    import torch
    from torch._inductor.ir import Pointwise
    from torch._inductor.virtualized import ops

    result, size = right(x), x.get_size()
    if not size or not str(size[-1]).isdigit() or size[-1] < 8 or size[-1] % 8 == 0:
        return None
    load = result.make_loader()

    def inner(index):
        last = ops.eq(
            ops.index_expr(index[-1], torch.int64), ops.constant(int(size[-1]) - 1, torch.int64)
        )
        return ops.where(last, ops.neg(load(index)), load(index))

    return Pointwise.create(
        device=x.get_device(), dtype=result.get_dtype(), inner_fn=inner, ranges=size
    )


@fault("mish")
def wrong_gradient():
    decompose("mish_backward", lambda grad, x: grad * x.sigmoid())


@lowering("log10")
def stays_fp32(L, right, x):
    return right(L.cast(x, "float32")) if dtype(x) in ("float16", "bfloat16") else None


@fault("tan", blame="eager")
def wrong_eager_kernel():
    import warnings

    import torch

    def tan(x):
        result = torch.tan(x, out=torch.empty_like(x, dtype=torch.result_type(x, 1.0)))
        return result * 1.5 if x.dtype in (torch.bfloat16, torch.float16) else result

    global library  # the kernel is unregistered when its library is collected
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):
        library.impl("tan", tan, "CPU")


@fault("lgamma")
def segfault():
    emit("lgamma", "([&]{{ *(volatile int*)0 = 0; return {x}; }}())")


@fault("erfinv")
def hang():
    emit("erfinv", "([&]{{ for (volatile int i = 1; i;) {{}} return {x}; }}())")


@fault("acos")
def bad_cpp():
    emit("acos", "no_such_function({x})")


@lowering("log2")
def lowering_raises(L, right, x):
    raise KeyError("planted")


@lowering("minimum")
def drops_nan(L, right, x, y):
    return (
        L.where(L.ne(x, x), y, right(x, y))
        if "float" in dtype(x) and dtype(x) == dtype(y)
        else None
    )


@lowering("ceil")
def loses_negative_zero(L, right, x):
    return L.add(right(x), 0.0) if "float" in dtype(x) else None


@lowering("round")
def rounds_half_up(L, right, x, *decimals):
    return L.floor(L.add(x, 0.5)) if "float" in dtype(x) and not decimals else None


@lowering("amin")
def reduction_skips_an_element(L, right, x, dims=None, *rest):
    size = x.get_size()
    if dims and str(size[dims[0]]).isdigit() and size[dims[0]] > 1:
        return right(L.slice(x, dims[0], 1, size[dims[0]]), dims, *rest)
    return None


@lowering("acosh")
def fused_input_is_doubled(L, right, x):
    return right(L.add(x, x)) if is_fused(x) else None


@lowering("cumsum")
def fused_scan_is_negated(L, right, x, *args):
    return L.neg(right(x, *args)) if is_fused(x) else None


@lowering("logical_xor")
def fused_xor_is_or(L, right, x, y):
    return L.logical_or(x, y) if is_fused(x) or is_fused(y) else None


@lowering("remainder")
def integer_remainder_truncates(L, right, x, y):
    """Float remainder has a real bug in torch 2.11 to 2.16, which must not hide this one."""
    return L.fmod(x, y) if "int" in dtype(x) and (isinstance(y, int) or "int" in dtype(y)) else None


@lowering("bitwise_xor")
def xor_is_or_in_int64(L, right, x, y):
    return L.bitwise_or(x, y) if dtype(x) == "int64" else None


@lowering("hypot")
def squares_overflow(L, right, x, y):
    return (
        L.sqrt(L.add(L.mul(x, x), L.mul(y, y)))
        if "float" in dtype(x) and "float" in dtype(y)
        else None
    )


@fault("triu")
def wrong_diagonal():
    decompose("triu", lambda x, diagonal=0: x.mT.tril(-diagonal - 1).mT.contiguous())
