"""The compiler's optional work that is no pass, pattern or op: where it is, and how it is left out.

Each row leaves every op's own code as it is. Rows are in pipeline order.
"""

from __future__ import annotations

import contextlib
import importlib
import pkgutil
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import sympy
from torch._functorch.partitioners import default_partition

from dtfuzz.program.graph import SWITCHBOARDS, Setting
from dtfuzz.results.switch import CODEGEN, DYNAMO, LAYOUT, MEMORY, SCHEDULER, TRACER, Switch


@dataclass(frozen=True)
class Optimisation:
    place: str  # its function, as `find` takes it
    off: Setting | Callable[..., Any]  # a setting, or a function to put in its place
    is_narrow: bool = False  # it does one small job, so two bugs that it cures alike are one

    @property
    def setting(self) -> Setting | None:
        return None if callable(self.off) else self.off

    @property
    def exists(self) -> bool:
        return bool(find(self.place)) if callable(self.off) else hasattr(*_board(self.off[0]))


def _saving_all(*args: Any, compiler: str = "", **kwargs: Any) -> Any:
    return default_partition(*args, **kwargs)


def _unmerged(sizevars: Any, _: Any, sizes: Sequence[Any], indices: Any) -> Any:
    """Loops of one turn are still dropped, since the code after this expects it."""
    sizes = list(map(sizevars.simplify, sizes))

    def reindex(index: Sequence[Any]) -> list[Any]:
        kept = iter(index)
        return [sympy.S.Zero if size == 1 else next(kept) for size in sizes]

    def prune(index: Sequence[Any]) -> list[Any]:
        return [item for item, size in zip(index, sizes, strict=True) if size != 1]

    return prune(sizes), reindex, prune


_AOT = "_functorch._aot_autograd"
TABLE = {
    Switch(DYNAMO, "rewriting of calls"): Optimisation(
        "_dynamo.variables.tensor:TensorVariable.call_method",
        ("dynamo.enable_dynamo_decompositions", False),
    ),
    Switch(TRACER, "tensorify_python_scalars"): Optimisation(
        f"{_AOT}.graph_compile:tensorify_python_scalars",
        ("dynamo.specialize_float", True),
        is_narrow=True,
    ),
    Switch(TRACER, "replay of returned views"): Optimisation(
        f"{_AOT}.functional_utils:gen_alias_from_base",
        ("functorch.view_replay_for_aliased_outputs", False),
        is_narrow=True,
    ),
    Switch(TRACER, "min-cut partitioning"): Optimisation(
        "_inductor.compile_fx:min_cut_rematerialization_partition", _saving_all
    ),
    Switch(TRACER, "common subexpressions"): Optimisation(
        "_functorch.compile_utils:fx_graph_cse", ("functorch.cse", False), is_narrow=True
    ),
    Switch(LAYOUT, "channels-last convolutions"): Optimisation(
        "_inductor.graph:GraphLowering.decide_layout_opt", ("layout_optimization", False)
    ),
    Switch(SCHEDULER, "fusion"): Optimisation(
        "_inductor.scheduler:Scheduler.fuse_nodes", ("max_fusion_size", 1)
    ),
    Switch(LAYOUT, "stride padding"): Optimisation(
        "_inductor.ir:Layout._pad_strides", ("comprehensive_padding", False), is_narrow=True
    ),
    Switch(CODEGEN, "split reductions"): Optimisation(
        "_inductor.ir:Reduction.create_multilayer", ("split_reductions", False), is_narrow=True
    ),
    Switch(CODEGEN, "unrolled reductions"): Optimisation(
        "_inductor.ir:Reduction._unroll_reduction_fn", ("unroll_reductions_threshold", 1)
    ),
    Switch(CODEGEN, "index propagation"): Optimisation(
        "_inductor.index_propagation:IndexPropagation.propagate_sympy",
        ("constant_and_index_propagation", False),
    ),
    Switch(CODEGEN, "index simplification"): Optimisation(
        "_inductor.sizevars:SizeVarAllocator._simplify_with_ranges", lambda _, index, ranges: index
    ),
    Switch(SCHEDULER, "loop merging"): Optimisation(
        "_inductor.sizevars:SizeVarAllocator._simplify_loops_impl", _unmerged
    ),
    Switch(SCHEDULER, "loop ordering"): Optimisation(
        "_inductor.scheduler:Scheduler.shared_data_after_reordering_loop",
        ("loop_ordering_after_fusion", False),
        is_narrow=True,
    ),
    Switch(SCHEDULER, "mix-order reductions"): Optimisation(
        "_inductor.scheduler:MixOrderReduction.can_fuse",
        ("triton.mix_order_reduction", False),
        is_narrow=True,
    ),
    Switch(SCHEDULER, "reordering"): Optimisation(
        "_inductor.memory:reorder_for_peak_memory", ("reorder_for_peak_memory", False)
    ),
    Switch(MEMORY, "buffer reuse"): Optimisation(
        "_inductor.codegen.wrapper:PythonWrapperCodegen.memory_plan_reuse",
        ("allow_buffer_reuse", False),
    ),
    Switch(MEMORY, "in-place buffers"): Optimisation(
        "_inductor.scheduler:BaseSchedulerNode.decide_inplace_update",
        ("inplace_buffers", False),
        is_narrow=True,
    ),
}


@contextlib.contextmanager
def left_out(switches: Collection[Switch]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for row in (TABLE[switch] for switch in switches if switch in TABLE):
            if callable(row.off):
                stack.enter_context(patch(f"torch.{row.place.replace(':', '.')}", row.off))
            else:
                board, name = _board(row.off[0])
                stack.enter_context(board.patch(name, row.off[1]))
        yield


def find(place: str) -> Any:
    """Look up "module:name" under torch. None if this torch has it elsewhere."""
    try:
        return pkgutil.resolve_name(f"torch.{place}")
    except (ImportError, AttributeError):
        return None


def _board(key: str) -> tuple[Any, str]:
    first, _, name = key.partition(".")
    if first in SWITCHBOARDS:
        return importlib.import_module(SWITCHBOARDS[first]), name
    return importlib.import_module("torch._inductor.config"), key
