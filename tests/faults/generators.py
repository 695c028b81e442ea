"""Faults in Inductor's Triton and Metal generators, each as an edit of the kernels of one op."""

import re
from typing import NamedTuple


class Fault(NamedTuple):
    op: str  # of the catalogue
    mark: str  # only kernels that hold this are changed
    old: str
    new: str


FAULTS = {
    "triton-sim:cuda": {
        "rounded operand": Fault("tan", "", r"(\.tan\(\w+)", r"\1.to(tl.bfloat16).to(tl.float32)"),
        "dropped NaN": Fault("maximum", "", r"\w+(\.maximum\(\w+, \w+).*?\)", r"tl\1)"),
        "ties go up": Fault("round", "", r"nearbyint\(", "floor(0.5 + "),
        "swapped operands": Fault("atan2", "", r"atan2\((\w+), (\w+)", r"atan2(\2, \1"),
        "store past the end": Fault("acos", ".acos(", r"(tl\.store\(\w+ \+ )", r"\g<1>1 + "),
        "one block for all": Fault("asin", ".asin(", r"tl\.program_id\(0\)", "0"),
        "no overload": Fault("asinh", "", r"(\.asinh\(\w+)", r"\1.to(tl.float16)"),
        "wrong extreme": Fault("argmax", "", "max_with_index", "min_with_index"),
        "wrong identity": Fault("prod", ".prod(", r"(tl\.where\(.*mask, \w+), 1\)", r"\1, 0)"),
        "reversed scan": Fault("cumsum", "", r"(associative_scan\(.*)\)", r"\1, reverse=True)"),
    },
    "metal-sim:mps": {
        "rounded operand": Fault("tan", "", r"::tan\((\w+)", r"::tan(bfloat(\1)"),
        "dropped NaN": Fault("maximum", "", r"c10::metal::max\(", "metal::max("),
        "ties go up": Fault("round", "", r"::rint\(", "::round("),
        "swapped operands": Fault("atan2", "", r"atan2\((\w+), (\w+)", r"atan2(\2, \1"),
        "store past the end": Fault("acos", "::acos(", r"(out_ptr\d+\[)", r"\g<1>1 + "),
        "one thread for all": Fault("asin", "::asin(", "= xindex;", "= 0;"),
        "missing cast": Fault("ceil", "::ceil(", r"= static_cast<bfloat>", "= "),
        "wrong extreme": Fault("argmax", "", "threadgroup_argmax", "threadgroup_argmin"),
        "one lane's product": Fault("prod", "", r"c10::\S*_prod\(\w+, (\w+),.*", r"\1;"),
        "wrong variance": Fault("std", "", r"(tmp\d+)\.y", r"\1.z"),
    },
}


def plant(target, names, assign=setattr):
    from torch._inductor.codegen import mps, triton

    kernel = triton.TritonKernel if target.startswith("triton") else mps.MetalKernel
    generate = kernel.codegen_kernel

    def faulty(*args, **kwargs):
        source = generate(*args, **kwargs)
        for fault in map(FAULTS[target].get, names):
            source = re.sub(fault.old, fault.new, source) if fault.mark in source else source
        return source

    assign(kernel, "codegen_kernel", faulty)


def setup_text(target):
    """A --setup file that plants them all."""
    with open(__file__) as file:
        return f"{file.read()}\nplant({target!r}, FAULTS[{target!r}])\n"
