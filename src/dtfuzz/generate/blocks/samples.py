"""The ops and options that the catalogue lacks, as torch's own OpInfo samples call them.

A sample gives the shapes, the indices and every other argument. Dtypes, layouts, values and modes
are drawn. The samples are kept in a file, since importing OpInfo takes seconds and changes torch's
global state; `benchmarks/opinfo_samples.py` writes it.
"""

from __future__ import annotations

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from dtfuzz.generate.blocks.net import Net
from dtfuzz.generate.builder import Refused
from dtfuzz.targets.private.pytree import tree_leaves

FILE = "samples.jsonl"
_WHOLE_CHANCE = 0.12  # that a sample's floats are int64 instead
_COMPUTED_CHANCE = 0.4  # that an operand comes from a kernel, which the op may then fuse with


@dataclass(frozen=True)
class OpSample:
    entry: str  # of OpInfo
    function: str  # its path under `torch`
    args: list[Any]
    keywords: dict[str, Any]


@cache
def samples() -> dict[str, list[OpSample]]:
    found = defaultdict(list)
    for line in files(__package__).joinpath(FILE).read_text().splitlines():
        sample = OpSample(*json.loads(line))
        found[sample.entry].append(sample)
    return dict(found)


def called(sample: OpSample, n: Net) -> Tensor:
    """A value made from the sample's first result. All its results are kept."""
    is_whole = n.chance(_WHOLE_CHANCE)
    try:
        function = attrgetter(sample.function)(torch)
    except AttributeError as error:  # this torch is older than the samples
        raise Refused from error
    args = [_operand(n, arg, is_whole) for arg in sample.args]
    keywords = {key: _operand(n, value, is_whole) for key, value in sample.keywords.items()}
    if sample.function.startswith("masked."):  # tracing would take it apart
        function = partial(n.record, sample.function)
    first, *others = tree_leaves(function(*args, **keywords))
    if "empty" in sample.function:  # what it holds until then could not be judged
        first = first.fill_(1)
    n.keep(*(result for result in others if isinstance(result, Tensor)))
    if not isinstance(first, Tensor):
        return n.input(3) * first  # type: ignore[no-any-return]
    if first.is_floating_point() and n.inputs and n.chance(0.5):
        return first
    return n.tap(first, 0.5) + n.input(*first.shape)


def _operand(n: Net, arg: Any, is_whole: bool) -> Any:
    match arg:
        case list():
            return tuple(_operand(n, item, is_whole) for item in arg)
        case {"shape": shape, "values": values, "dtype": dtype}:
            return n.listed(*shape, values=values, dtype=getattr(torch, dtype))
        case {"shape": shape, "from": low, "to": high} if is_whole:
            return n.given(*shape, low=math.ceil(low), high=math.ceil(high), dtype=torch.int64)
        case {"shape": shape, "from": low, "to": high, "learns": learns}:
            # Negation is exact, so no rounding can move a value across one of the op's steps.
            if n.chance(_COMPUTED_CHANCE):
                return -n.ranged(*shape, low=-high, high=-low, learns=learns)
            return n.ranged(*shape, low=low, high=high, learns=learns)
        case {"slice": parts}:
            return slice(*parts)
        case {"constant": "dtype"}:
            return torch.int64 if is_whole else n.dtype
        case {"constant": "device"}:
            return torch.device("cpu")  # which stands for the program's own
        case {"constant": name}:
            return ... if name == "..." else getattr(torch, name)
    return arg
