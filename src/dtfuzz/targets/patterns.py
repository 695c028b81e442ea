"""The tested torch's own rewrite patterns and optional passes, read from its registries."""

from __future__ import annotations

import inspect
import math
import operator
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass, replace
from functools import cache
from typing import Any

import torch
from torch._inductor import pattern_matcher as matcher
from torch._inductor.fx_passes import (
    freezing_patterns,
    group_batch_fusion,
    joint_graph,
    post_grad,
    pre_grad,
    split_cat,
)

from dtfuzz.errors import first_line
from dtfuzz.program.graph import Setting

_SMALLEST_BATCH = 2  # calls that are run as one. The default of 5 takes a larger program.
_PASSES = "torch._inductor.fx_passes."
_AFTER_FREEZING = ("mkldnn", "mkl")  # only freezing puts these libraries' ops in a graph


@dataclass(frozen=True, eq=False)
class Hole:
    """Any operand. Holes of one name stand for one operand."""

    name: str | None = None


@dataclass(frozen=True, eq=False)
class PatternStep:
    """A call of one of these ops. An operand is a step, a hole, a constant or a list of them."""

    ops: tuple[Any, ...]
    args: tuple[Any, ...]
    keywords: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Example:
    """The Python function that a pattern was traced from."""

    function: Callable[..., Any]
    arguments: Mapping[str, Any]  # tensors that hold no data, and numbers
    trains: bool

    @property
    def drops(self) -> bool:
        return "dropout_p" in self.arguments


@dataclass(frozen=True)
class Chain:
    """A pattern over lists of tensors, of which only the functions are known, innermost first."""

    functions: tuple[str, ...]


@dataclass(frozen=True)
class Batch:
    """A fusion of several calls of one function."""

    function: str


Form = Example | Chain | Batch | tuple[PatternStep, ...]


@dataclass(frozen=True)
class Pattern:
    name: str
    forms: tuple[Form, ...]
    needs_freezing: bool = False
    settings: tuple[Setting, ...] = ()  # that turn its pass on
    reads: frozenset[str] = frozenset()  # the names in its guard, those of settings among them
    code: frozenset[str] = frozenset()  # the names of its guard and of its replacement

    @property
    def weight(self) -> float:
        """How often to draw the pattern: the square root of its number of variants."""
        return math.sqrt(len(self.forms))


class _NotAten(Exception):
    """The pattern matches something other than calls of overloads."""


def optional_passes() -> dict[str, tuple[str, ...]]:
    """The settings that turn on the passes of each family, in the order in which they must run."""
    return {
        "split-cat": _keys("pre", split_cat.PRE_GRAD_PATTERNS),
        "aten split-cat": _keys("post", split_cat.POST_GRAD_PATTERNS),
        "batch": _keys("pre", group_batch_fusion.PRE_GRAD_FUSIONS),
        "aten batch": _keys(
            "post", filter(_needs_no_library, group_batch_fusion.POST_GRAD_FUSIONS)
        ),
    }


def entries() -> Iterator[tuple[str, Any, Any]]:
    """Every registered pattern: its name, which its variants share, its entry and its pass."""
    for module in (pre_grad, post_grad, freezing_patterns):
        module.lazy_init()
    if not matcher._known_precompiled_patterns:
        joint_graph.lazy_init()
    for registry in _registries():
        for entry in {id(e): e for each in registry.patterns.values() for e in each}.values():
            yield name_of(entry), entry, registry


def name_of(entry: Any) -> str:
    function = getattr(entry, "handler", None)
    function = function or inspect.getclosurevars(entry.extra_check).nonlocals["search_fn"]
    # One factory makes the handlers of many patterns, and calls them all `fn`.
    factory = function.__qualname__.partition(".")[0]
    return factory if function.__name__ == "fn" else str(function.__name__)


@cache
def patterns() -> tuple[Pattern, ...]:
    """Inductor's patterns that can be written as Python, as ATen calls, or by their functions."""
    try:
        return _read_patterns()
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        message = f"this torch's patterns cannot be read, so none is aimed at: {first_line(error)}"
        warnings.warn(message, stacklevel=1)
        return ()


def _read_patterns() -> tuple[Pattern, ...]:
    found: dict[str, Pattern] = {}
    after_freezing = (*freezing_patterns.pass_patterns, freezing_patterns.binary_folding_pass)
    registered, traced = list(entries()), _examples()
    for name, entry, registry in registered:
        made: dict[int, PatternStep] = {}
        settings = _pass_settings(registry)
        try:
            outputs = getattr(entry.pattern, "outputs", [entry.pattern])
            form: Form = tuple(_translated(output, made) for output in outputs if output)
        except _NotAten:
            if not settings:
                continue
            form = Chain(tuple(_functions(entry.pattern)))
        spaces = {namespace(op) for step in made.values() for op in step.ops}
        is_frozen = registry in after_freezing or not spaces.isdisjoint(_AFTER_FREEZING)
        known = found.get(name) or Pattern(name, (), is_frozen, settings, _names(entry.extra_check))
        forms = tuple(traced.get(name) or (*known.forms, form))
        found[name] = replace(known, forms=forms, code=known.code | _code(entry))
    found |= {name: Pattern(name, tuple(traced[name])) for name in traced.keys() - found.keys()}
    for key in (*optional_passes()["batch"], *optional_passes()["aten batch"]):
        name = key.partition(".")[2]
        function = re.sub("^batch_(aten_)?|_lhs$|_post_grad$", "", name)
        found[name] = Pattern(name, (Batch(function),), settings=(turned_on(key),))
    return tuple(found[name] for name in sorted(found))


def turned_on(key: str) -> Setting:
    """The setting that turns one of the optional passes on."""
    return (f"{key}.min_fuse_set_size", _SMALLEST_BATCH) if ".batch" in key else (key, True)


def fusion_name(rule: Any) -> str:
    fusions: Any = group_batch_fusion.PRE_GRAD_FUSIONS | group_batch_fusion.POST_GRAD_FUSIONS
    return next(str(name) for name, kind in fusions.items() if type(rule) is kind)


def namespace(op: Any) -> str:
    return str(getattr(op, "namespace", ""))


def parameters(op: Any) -> list[tuple[str, str]]:
    """The name and the type of each of an overload's arguments."""
    return [(argument.name, str(argument.real_type)) for argument in op._schema.arguments]


def _keys(stage: str, names: Any) -> tuple[str, ...]:
    return tuple(f"{stage}_grad_fusion_options.{name}" for name in names)


def _pass_settings(registry: Any) -> tuple[Setting, ...]:
    """The settings that an optional pass needs: its own, and its family's normalising pass."""
    for stage, passes in (
        ("pre", split_cat.PRE_GRAD_PATTERNS),
        ("post", split_cat.POST_GRAD_PATTERNS),
    ):
        if registry in passes.values():
            names = dict.fromkeys([next(iter(passes)), registry.pass_name])
            return tuple(map(turned_on, _keys(stage, names)))
    return ()


def _functions(part: Any) -> Iterator[str]:
    if isinstance(part, tuple | list | dict):
        for item in part.values() if isinstance(part, dict) else part:
            yield from _functions(item)
    elif isinstance(part, matcher.PatternExpr):
        inner = ("args", "kwargs", "pattern", "inner_pattern")
        yield from _functions([getattr(part, name, None) for name in inner])
        if fns := getattr(part, "fns", None):
            names = (str(getattr(fn, "__name__", fn)).partition(".")[0] for fn in fns)
            yield "|".join(dict.fromkeys(names))


def _code(entry: Any) -> set[str]:
    held = inspect.getclosurevars(entry.extra_check).nonlocals
    functions = (entry.extra_check, held.get("extra_check"), held.get("replace_fn"))
    named = (f for f in functions if inspect.isfunction(f))
    # A closure goes by the function that makes it, and a bound one by the name that it borrows.
    return {name for f in named for name in (f.__name__, f.__qualname__.partition(".")[0])}


def _names(function: Any) -> frozenset[str]:
    """The names that a function reads, with those of the guard that it wraps."""
    wrapped = inspect.getclosurevars(function).nonlocals.get("extra_check")
    own = frozenset(function.__code__.co_names)
    return own | _names(wrapped) if inspect.isfunction(wrapped) else own


def _needs_no_library(name: str) -> bool:
    fusion: Any = group_batch_fusion.POST_GRAD_FUSIONS[name]
    return not issubclass(fusion, group_batch_fusion.GroupFusion)


def _registries() -> list[Any]:
    found: list[Any] = []
    for name in sorted(name for name in sys.modules if name.startswith(_PASSES)):
        for value in vars(sys.modules[name]).values():
            held = value.values() if isinstance(value, dict) else value
            is_many = isinstance(value, dict | list)
            found += (i for i in (held if is_many else [value]) if _is_registry(i))
    return list(dict.fromkeys(found))


def _is_registry(item: object) -> bool:
    return isinstance(item, matcher.PatternMatcherPass)


def _examples() -> dict[str, list[Example]]:
    found: dict[str, dict[str, Example]] = defaultdict(dict)
    for known in matcher._known_precompiled_patterns:
        fields = vars(known).values() if is_dataclass(known) else known  # 2.13 has tuples
        function, inputs, trace, numbers, *_ = fields
        names = [n for n in inspect.signature(function).parameters if n not in (numbers or {})]
        arguments = dict(zip(names, inputs, strict=False)) | (numbers or {})
        trains = trace is matcher.joint_fwd_bwd
        # They are registered again for each device that is compiled for.
        key = repr([(tuple(t.shape), t.dtype) for t in inputs if isinstance(t, torch.Tensor)])
        found[function.__name__][f"{key}{trains}"] = Example(function, arguments, trains)
    return {name: list(each.values()) for name, each in found.items()}


def _translated(part: Any, made: dict[int, PatternStep]) -> Any:
    if isinstance(part, tuple | list):
        return [_translated(item, made) for item in part]
    if not isinstance(part, matcher.PatternExpr):
        return part
    if isinstance(part, matcher.KeywordArg | matcher.ExclusiveKeywordArg):
        return Hole(part.name)
    if isinstance(part, matcher.Arg | matcher.Ignored):
        return Hole()
    if not isinstance(part, matcher.CallFunction):
        raise _NotAten
    if id(part) not in made:
        keywords = {key: _translated(value, made) for key, value in part.kwargs.items()}
        args = tuple(_translated(part.args, made))
        if not (ops := tuple(filter(_is_plain_op, part.fns))):
            raise _NotAten
        made[id(part)] = PatternStep(ops, args, keywords)
    return made[id(part)]


def _is_plain_op(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload):
        return op is operator.getitem
    takes_tensors = torch._C._dispatch_has_kernel(op.name())  # the rest are TorchScript's
    is_torchs = op.namespace in ("aten", "prims", *_AFTER_FREEZING)
    return is_torchs and takes_tensors and not op._schema.is_mutable
