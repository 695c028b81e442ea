"""The compiler settings that people use, each drawn for the programs that it can affect.

A row must leave results within a rounding that the oracle knows, so fast maths and settings that
ask the user for a promise (`assume_32bit_indexing`) are not here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from dtfuzz.dtypes import Number
from dtfuzz.generate.choices import Choices
from dtfuzz.ops import op_of
from dtfuzz.program.graph import TF32, GradMode, Program, Setting
from dtfuzz.program.scope import Scope
from dtfuzz.targets.patterns import optional_passes, turned_on
from dtfuzz.targets.settings import can_set
from dtfuzz.targets.watch import tunes

When = Callable[[Program], bool]
FREEZING, THREADS = "freezing", "cpp.threads"
THREADED_ELEMENTS = 8192  # Inductor threads a loop from 512 elements a thread; test some, not all
# With these, kernels run while they are compiled, and no fork survives a pool of threads.
_RUN_AT_ONCE = frozenset({"cpp_wrapper", "max_autotune", "max_autotune_gemm"})
_OTHER_KINDS = 0.25  # of a row's chance, for a program that is not a model: it has fewer choices
_ALWAYS = 1 / _OTHER_KINDS
_PASS_CHANCE = 0.7  # for each pass of a family: one hides patterns from the next


@dataclass(frozen=True)
class Option:
    values: Mapping[str, tuple[Number, ...]]  # set together, each to one of its values
    chance: float
    when: When = lambda program: True
    device: str | None = None  # "cpu" or "gpu", if it means nothing on the other


def _calls(*patterns: str) -> When:
    """The program has an op for each of these regular expressions."""
    return lambda program: all(re.search(each, " ".join(program.ops)) for each in patterns)


def _repeats(pattern: str) -> When:
    """It calls one such op three times or more."""
    return lambda p: any(p.ops.count(op) > 2 for op in set(p.ops) if re.search(pattern, op))


def _is_model(program: Program) -> bool:
    """Whether it calls torch's functions or ATen's by name, as blocks and users' models do."""
    return any(op_of(op).is_variadic for op in program.ops)


def _model(when: When = lambda program: True) -> When:
    return lambda program: _is_model(program) and when(program)


def _trains(program: Program) -> bool:
    return program.backward


def _has_dynamic_weights(program: Program) -> bool:
    return program.dynamic is not False and bool(program.captured)


def _is_threaded(program: Program) -> bool:
    return max(tensor.numel for tensor in program.tensors) >= THREADED_ELEMENTS


def _can_freeze(program: Program) -> bool:
    has_weights = bool(program.captured) and not program.state
    return has_weights and program.grad_mode is not GradMode.ENABLED


def _frozen(when: When) -> When:
    return lambda program: bool(dict(program.settings).get(FREEZING)) and when(program)


ON, OFF = (True,), (False,)
_PRODUCT, _CONVOLUTION = _calls("linear|mm|matmul|einsum"), _calls(r"conv(\d|_|ol)")
_CUT_AND_JOINED = _calls("split|chunk|unbind|select", "cat|stack")
TABLE = (
    Option({FREEZING: ON}, 0.15, _can_freeze),  # more often, a model is built for it
    # The modes of `torch.compile`. Tuning and a C++ wrapper each cost as much as twenty programs.
    Option({"max_autotune": ON}, 0.02, _frozen(_PRODUCT), "cpu"),
    Option({"max_autotune": ON}, 0.02, _model(), "gpu"),
    Option({"coordinate_descent_tuning": ON}, 0.02, _model(), "gpu"),
    Option({"triton.cudagraphs": ON}, 0.06, _model(), "gpu"),
    Option({"cpp_wrapper": ON}, 0.006, _model()),
    # Threads, which users have and workers do not. They change small loops' code too.
    Option({THREADS: (2,)}, _ALWAYS, _is_threaded, "cpu"),
    Option({THREADS: (2, 4, 3)}, 0.3, device="cpu"),
    Option({THREADS: (2, 3), "cpp.min_chunk_size": (8,)}, 0.06, device="cpu"),
    # The vectors of other people's processors.
    Option({"cpp.simdlen": (256, 256, 1)}, 0.06, device="cpu"),
    # Without it, no fp32 attention pattern fires.
    Option({TF32: ON}, 0.3, _PRODUCT, "gpu"),
    # What people set to be rid of graph breaks and recompilations.
    Option({"dynamo.capture_scalar_outputs": ON}, 0.5, _calls("item|tolist")),
    Option({"dynamo.capture_dynamic_output_shape_ops": ON}, 0.5, _calls("nonzero|unique|_select")),
    Option({"dynamo.specialize_float": ON}, 0.05, lambda program: program.dynamic is not False),
    Option({"dynamo.force_parameter_static_shapes": OFF}, 0.1, _has_dynamic_weights),
    # Memory.
    Option({"functorch.activation_memory_budget": (0.5, 0.0, 0.2, 0.8)}, 0.2, _trains),
    Option({"functorch.aggressive_recomputation": ON}, 0.04, _trains),
    Option({"functorch.recompute_views": ON}, 0.04, _trains),
    Option(
        {"memory_planning": ON}, 0.04, lambda program: program.grad_mode is not GradMode.ENABLED
    ),
    # Layouts and padding.
    Option({"layout_optimization": OFF}, 0.08, _CONVOLUTION),
    Option({"force_layout_optimization": ON}, 0.12, _CONVOLUTION),
    Option({"conv_1x1_as_mm": ON}, 0.08, _CONVOLUTION),
    Option({"force_shape_pad": ON}, 0.1, _PRODUCT, "gpu"),
    Option({"padding_stride_threshold": (0,)}, 0.05, device="gpu"),
    Option({"disable_padding_cpu": OFF, "padding_stride_threshold": (0, 1024)}, 0.04, device="cpu"),
    Option({"pad_channels_last": ON}, 0.05, _CONVOLUTION, "gpu"),
    # Fusion.
    Option({"aggressive_fusion": ON}, 0.03),
    Option({"force_pointwise_cat": ON}, 0.05, _calls("cat|stack")),
    Option({"permute_fusion": ON}, 0.05, _PRODUCT, "gpu"),
    Option({"b2b_gemm_pass": ON}, 0.005, _PRODUCT, "gpu"),
    Option({"combo_kernels": ON, "combo_kernel_allow_mixed_sizes": (1, 2)}, 0.1, device="gpu"),
    Option({"triton.multi_kernel": (1,)}, 0.02, device="gpu"),
    Option({"triton.cooperative_reductions": ON}, 0.03, device="gpu"),
    Option(
        {"triton.prefer_nd_tiling": ON, "triton.use_block_ptr": (False, True)}, 0.04, device="gpu"
    ),
    Option({"efficient_conv_bn_eval_fx_passes": ON}, 0.4, _calls("conv|linear", "batch_norm")),
    Option({"cpp.enable_concat_linear": ON}, 0.4, _frozen(_PRODUCT), "cpu"),
    Option({"enable_linear_binary_folding": ON}, 0.3, _frozen(_PRODUCT)),
    Option(
        {"partitioned_scatter_enabled": ON}, 0.1, _calls("index_put|index_add|embedding"), "gpu"
    ),
    # What people turn on to chase a difference.
    Option({"fallback_random": ON}, 0.3, _calls("dropout|rand")),
    Option({"deterministic": ON}, 0.02, device="gpu"),
)
# The optional passes of recommendation models. Their names come from the compiler's registries.
FAMILIES: dict[str, tuple[float, When]] = {
    "split-cat": (0.6, _model(_CUT_AND_JOINED)),
    "aten split-cat": (0.3, _model(_CUT_AND_JOINED)),
    "batch": (0.5, _model(_repeats("linear|norm|tanh|sigmoid|relu|clamp|nan_to|detach|dropout"))),
    "aten batch": (0.15, _model(_repeats("linear|mm|matmul|tanh|sigmoid|relu|add|sub|mul|div"))),
}


def settled(choices: Choices, scope: Scope, program: Program) -> Program:
    """The program with compiler settings drawn for it, on top of those that it was built for."""
    given, drawn, own = dict(scope.settings), dict(program.settings), dict(program.settings)
    # Freezing acts only as one of the program's own settings: see `Program.switches`.
    frozen = ((FREEZING, True),) if given.get(FREEZING) and _can_freeze(program) else ()
    if not scope.draws_settings:
        return replace(program, settings=frozen)
    share = 1 if _is_model(program) else _OTHER_KINDS
    devices = {None, *("cpu" if device == "cpu" else "gpu" for device in scope.devices)}
    for row in TABLE:
        so_far = replace(program, settings=tuple((drawn | given).items()))
        if choices.chance(row.chance * share) and row.device in devices and row.when(so_far):
            is_free = all(key not in given and can_set(key, scope.devices) for key in row.values)
            drawn |= {key: choices.pick(values) for key, values in row.values.items() if is_free}
    for family, (chance, when) in FAMILIES.items():
        # The passes that a program was built for would lose their patterns to the others.
        if choices.chance(chance) and when(program) and not any("fusion_options" in k for k in own):
            drawn |= _passes(choices, family)
    if any(value for key, value in (drawn | given).items() if key in _RUN_AT_ONCE) or tunes({}):
        drawn.pop(THREADS, None)
    if given.get(THREADS, 1) != 1:
        drawn = {key: value for key, value in drawn.items() if key not in _RUN_AT_ONCE}
    free = ((k, v) for k, v in drawn.items() if given.keys().isdisjoint((k, k.partition(".")[0])))
    return replace(program, settings=(*free, *frozen))


def named_in(names: frozenset[str], scope: Scope) -> tuple[Setting, ...]:
    """The table's cheap switches whose names are among these."""
    keys = (key for row in TABLE for key, values in row.values.items() if values == ON)
    named = (key for key in keys if key.rpartition(".")[2] in names - _RUN_AT_ONCE - {FREEZING})
    return tuple((key, True) for key in named if can_set(key, scope.devices))


def _passes(choices: Choices, family: str) -> Iterator[Setting]:
    first, *others = optional_passes()[family]
    for key in (first, *(key for key in others if choices.chance(_PASS_CHANCE))):
        yield turned_on(key)
