"""What the compiler chose to do with a program, as coverage features.

Nearly every program reaches new lines for a while, so lines rank nothing. What is rare is a choice:
a pattern that fired, two loops that were fused, a buffer that was reused. Each is named by the
kinds of thing that it involved, never by sizes or names, so that their number stays bounded.
"""

from __future__ import annotations

import contextlib
import functools
import pkgutil
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest.mock import patch

import sympy
from torch import fx
from torch._inductor import ir
from torch._inductor.virtualized import V
from torch.utils._sympy.symbol import SymT, symbol_is_type

from dtfuzz.results.outcome import fired
from dtfuzz.targets.patterns import fusion_name, name_of

# Given a function's arguments before it runs. It names decisions, at once or as a function to call
# afterwards with the result.
Afterwards = Callable[[Any], Iterable[str]]
Watcher = Callable[..., Iterable[str] | Afterwards]
_WATCHERS: dict[str, Watcher] = {}
_made: set[str] = set()
_PAIRED = 4  # earlier uses of a buffer, with each new one


@contextlib.contextmanager
def watched() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for place, watcher in _WATCHERS.items():
            path, _, name = place.rpartition(".")
            with contextlib.suppress(ImportError, AttributeError):  # this torch has it elsewhere
                owner = pkgutil.resolve_name(f"torch.{path}")
                hook = _hooked(getattr(owner, name), watcher)
                stack.enter_context(patch.object(owner, name, hook))
        yield


def take() -> frozenset[str]:
    """The decisions made since the last call."""
    made = frozenset(_made)
    _made.clear()
    return made


def _hooked(function: Callable[..., Any], watcher: Watcher) -> Callable[..., Any]:
    def note(look: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            if callable(seen := look(*args, **kwargs)):
                return seen
            _made.update(seen)
        except Exception as error:  # it would pass for the compiler's own, and be filed
            message = f"this torch's {function.__name__} gives no coverage: {type(error).__name__}"
            warnings.warn(message, stacklevel=1)
        return None

    @functools.wraps(function)
    def hook(*args: Any, **kwargs: Any) -> Any:
        afterwards = note(watcher, *args, **kwargs)
        result = function(*args, **kwargs)
        if afterwards:
            note(afterwards, result)
        return result

    return hook


def _watches(*places: str) -> Callable[[Watcher], Watcher]:
    def register(watcher: Watcher) -> Watcher:
        _WATCHERS.update(dict.fromkeys(places, watcher))
        return watcher

    return register


# Graphs

_OBSERVER = "fx.passes.graph_transform_observer:GraphTransformObserver"
_ENTRIES = ("Graph", "Lowering", "Replacement")


@_watches(f"{_OBSERVER}.apply_gm_pass", f"{_OBSERVER}.apply_graph_pass")
def _pass(observer: Any, *_: object) -> Afterwards:
    before = _calls(observer.gm.graph)
    return lambda _: (
        f"{observer.passname} takes {_name(op)}" for op in before - _calls(observer.gm.graph)
    )


@_watches(*(f"_inductor.pattern_matcher:{kind}PatternEntry.apply" for kind in _ENTRIES))
def _pattern(entry: Any, match: Any, graph: fx.Graph, node: fx.Node) -> Afterwards:
    dtype = getattr(node.meta.get("val", node.meta.get("example_value")), "dtype", "several")
    return _if_changed(graph, fired(name_of(entry)), f"{fired(name_of(entry))} on {dtype}")


@_watches("_inductor.fx_passes.group_batch_fusion.apply_group_batch_fusion")
def _batch_fusion(graph: fx.Graph, rule: object) -> Afterwards:
    return _if_changed(graph, fired(fusion_name(rule)))


def _if_changed(graph: fx.Graph, *names: str) -> Afterwards:
    """Report these decisions only if the graph changes, since a pattern's handler may decline."""

    def parts() -> list[object]:
        return [part for node in graph.nodes for part in (node, node.args, node.kwargs)]

    before = parts()
    return lambda _: () if list(map(id, before)) == list(map(id, parts())) else names


@_watches("_functorch.partitioners._extract_fwd_bwd_modules")
def _partition(_: object, saved_values: list[fx.Node], *args: Any, **kwargs: Any) -> Iterable[str]:
    return (f"saves {_name(node.target)}" for node in saved_values if node.op != "placeholder")


def _calls(graph: fx.Graph) -> Counter[Any]:
    return Counter(node.target for node in graph.nodes if node.op.startswith("call"))


def _name(op: Any) -> str:
    return str(getattr(op, "__name__", op))


# Loops and buffers


@_watches("_inductor.scheduler:Scheduler.codegen")
def _schedule(scheduler: Any) -> Iterator[str]:
    yield from _pairs(scheduler)
    for group in scheduler.nodes:
        writers: dict[str, str] = {}
        kinds: set[str] = set()
        for node in group.get_nodes():
            kind = _kind(node.node)
            yield f"{type(group).__name__} holds {kind}"
            yield from (f"fuses {other} beside {kind}" for other in kinds)
            kinds.add(kind)
            for read in node.read_writes.reads:
                yield f"{kind} reads at {_form(read)}"
                if writer := writers.get(read.name):
                    yield f"fuses {writer} into {kind} at {_form(read)}"
            for write in node.read_writes.writes:
                yield f"{kind} writes at {_form(write)}"
                writers[write.name] = kind
    for guard in V.graph.sizevars.shape_env.guards:
        yield f"guards {' '.join(sorted(_functions(guard.expr)))}"


def _pairs(scheduler: Any) -> Iterator[str]:
    """Two uses of one buffer, in order, of which one is a write."""
    uses: defaultdict[str, list[tuple[object, str, bool]]] = defaultdict(list)
    for group in scheduler.nodes:
        for node in group.get_nodes():
            for access in (*node.read_writes.reads, *node.read_writes.writes):
                is_write = access in node.read_writes.writes
                use = f"{_kind(node.node)} {'writes' if is_write else 'reads'} at {_form(access)}"
                earlier = uses[scheduler.mutation_real_name.get(access.name, access.name)]
                for place, other, wrote in earlier[-_PAIRED:]:
                    if is_write or wrote:
                        yield f"{other}, {'and there' if place is group else 'and later'} {use}"
                earlier.append((group, use, is_write))


@_watches("_inductor.scheduler:SchedulerNode.apply_new_loop_order")
def _loop_order(node: Any, new_order: Iterable[int]) -> Iterable[str]:
    return [f"reorders the loops of {_kind(node.node)} as {list(new_order)}"]


@_watches("_inductor.codegen.cpp:TilingSelect.select_tiling")
def _tiling(*_: object) -> Afterwards:
    return lambda chosen: [f"tiles by {chosen[0]} along {chosen[1]}"]


@_watches("_inductor.codegen.wrapper:PythonWrapperCodegen.make_buffer_reuse")
def _reuse(_: object, old: Any, new: Any, *args: Any, **kwargs: Any) -> Iterable[str]:
    return [f"reuses the buffer of {_kind(old)} for {_kind(new)}"]


def _kind(buffer: Any) -> str:
    """What fills a buffer, and whose memory that is."""
    loops = getattr(buffer, "data", None)
    if isinstance(loops, ir.Loops):
        what = loops.get_reduction_type() or type(loops).__name__
    else:
        what = _name(getattr(buffer, "op_overload", None) or type(buffer))
    layout = type(getattr(buffer, "layout", None))
    is_shared = layout in (ir.MutationLayoutSHOULDREMOVE, ir.NonOwningLayout)
    return f"{what} ({layout.__name__})" if is_shared else what


def _form(access: Any) -> str:
    """The sort of index: which functions it uses, and whether it is offset, reversed or read."""
    if not hasattr(access, "var_names"):
        return "any place"
    index = sympy.sympify(access.index)
    loops, terms = set(access.var_names), index.as_coefficients_dict()
    others = index.free_symbols - loops
    traits = {
        "offset": 1 in terms and index != 0,
        "reversed": any(factor < 0 for term, factor in terms.items() if term != 1),
        "broadcast": bool(loops - index.free_symbols),
        "indirect": any(symbol_is_type(s, (SymT.TMP, SymT.INDIRECT)) for s in others),
        "dynamic": any(symbol_is_type(s, (SymT.SIZE, SymT.UNBACKED_INT)) for s in others),
        "atomic": bool(access.mode),
    }
    words = {word for word, holds in traits.items() if holds} | _functions(index) - {"Add", "Mul"}
    return " ".join(sorted(words)) or "a plain index"


def _functions(expression: Any) -> set[str]:
    return {type(part).__name__ for part in sympy.preorder_traversal(expression) if part.args}
