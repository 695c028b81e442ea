"""Draw the Python scalars of a program."""

from __future__ import annotations

import math

from dtfuzz.dtypes import Number
from dtfuzz.generate.choices import Choices
from dtfuzz.inputs.numbers import INTEGER_EDGES
from dtfuzz.ops.spec import Num

_FLOAT_EDGES = (1e-3, 1e-8, 1e-40, 65504.0, 1e5, -1e9, 1e20, 3e38, 1e39, 257.0, 2.0**31)
_IDENTITIES: tuple[Number, ...] = (1, 0, -1, 1.0, 0.0, -0.0, -1.0, True, False)
_SMALL: tuple[Number, ...] = (2, 3, -2, -3, 5, 7, 10, 2.0, 0.5, -0.5, 3.0, 1.5, -2.5, 0.25)
_KINDS = {"small": 5, "decimal": 6, "identity": 5, "integer": 2, "float": 1.2, "special": 0.6}
# A constant in the graph gets no input sets to bring it the values that folding stumbles over.
_FOLDED_KINDS = {"identity": 9, "special": 4}


def draw_number(choices: Choices, slot: Num, for_integers: bool, folded: bool = False) -> Number:
    """A Python scalar; `for_integers` leans towards what an integer tensor is used with."""
    weights = _KINDS | ({"decimal": 2, "integer": 5} if for_integers else {})
    kind = choices.weighted(weights | _FOLDED_KINDS if folded else weights)
    if kind == "decimal":  # no binary format holds these
        value: Number = choices.between(1, 400) / choices.pick((10, 100, 100, -100))
    else:
        pools: dict[str, tuple[Number, ...]] = {
            "small": _SMALL,
            "identity": _IDENTITIES,
            "integer": INTEGER_EDGES,
            "float": _FLOAT_EDGES,
            "special": (math.inf, -math.inf, math.nan),
        }
        value = choices.pick(pools[kind])
    if slot.positive:
        value = abs(value) if 0 < abs(value) < math.inf else 1.0
    return value
