"""The parts of the compiler that can be turned off one by one, as data."""

from __future__ import annotations

from dataclasses import dataclass

from dtfuzz.program.graph import Setting

PRE_GRAD, JOINT, POST_GRAD = "pre-grad", "joint", "post-grad"
PATTERN, DECOMPOSITION, LOWERING, LAYOUT = "pattern", "decomposition", "lowering", "layout"
DYNAMO, TRACER = "dynamo", "aot-autograd"
SCHEDULER, CODEGEN, MEMORY = "scheduler", "codegen", "memory"
EAGERS_DRAWS: Setting = ("fallback_random", True)  # after one seed, both sides then draw alike
UNOPTIMISED: Setting = ("aot_inductor.debug_compile", True)  # all C++ is then built at -O0


@dataclass(frozen=True)
class Switch:
    """Turned off, a pass or pattern is skipped, and an op runs in eager's own kernel."""

    stage: str
    name: str
    op: str = ""  # of a pass that works from a table of ops: only this op's entry


# Inductor computes a value inside the loop that writes it. Off, the value is stored first.
INLINED_WRITES = Switch(CODEGEN, "inlining into writes")
# These cannot be turned off. One is blamed if a reduced case still needs it, and no switch cures.
FUNCTIONALISED = Switch(TRACER, "functionalization")  # of writes; it takes the views on their way
MERGED_INPUTS = Switch(TRACER, "merging of aliased inputs")
WRITE_ORDER = Switch(SCHEDULER, "order of reads and writes")
FIXED = (FUNCTIONALISED, MERGED_INPUTS, WRITE_ORDER)


@dataclass(frozen=True)
class Use:
    """What one switchable part did to one program."""

    switch: Switch
    source: str | None = None  # its "path/in/torch.py:line"
    takes: tuple[str, ...] = ()  # the ops that a pass removed; the types that an op was given
    makes: tuple[str, ...] = ()  # the ops, or a kernel's primitives, that it put in their place
    alters: tuple[str, ...] = ()  # the ops that a pass which removed none gave other operands
    call: str | None = None  # Python that turns it off in a user's own script
    setting: Setting | None = None  # or the option that does
    within: str | None = None  # the pass that it is a step of
    vector_source: str | None = None  # in place of `source`, for an op's vectorised C++
    is_view: bool = False  # the lowering of an op that computes nothing
    is_optimisation: bool = False  # it is listed whether or not it did anything
    is_narrow: bool = False  # of an optimisation: its name is enough to tell a cause
