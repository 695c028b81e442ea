"""Search for inputs that put an intermediate value on the kinks and ties of its reader."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch

from dtfuzz.dtypes import Domain
from dtfuzz.inputs import runnable
from dtfuzz.inputs.runnable import Values
from dtfuzz.program import edit
from dtfuzz.program.graph import Literal, Node, Program, Role

SECANT_STEPS = 4  # exact for affine prefixes, and within a 16-bit ulp for most smooth ones
_COMMON_KINKS = (0.0, 0.0, 1.0, -1.0, 0.5, 3.0)  # of abs, relu, clamps, rounding and inverse trig


def onto_kinks(program: Program, starts: list[Values], rng: np.random.Generator) -> list[Values]:
    """One input set for each of `starts`; one that cannot be improved is only shuffled."""
    computed = {node.name for node in program.nodes}
    uses = [(node, name) for node in program.nodes for name in node.refs if name in computed]
    found = []
    for start in starts:
        moved = None
        if uses:
            node, name = uses[rng.integers(len(uses))]
            try:
                with torch.no_grad():
                    moved = _solve(program, node, name, start, rng)
            except Exception:
                moved = None  # eager rejects these values; the set is only a starting point
        found.append(
            moved
            or {name: values.flip(-1) if values.dim() else values for name, values in start.items()}
        )
    return found


def _solve(
    program: Program, node: Node, name: str, start: Values, rng: np.random.Generator
) -> Values | None:
    """Move one input, element by element, until `name` takes the values that `node` turns on."""
    scalars = {item.name for item in program.inputs} - {t.name for t in program.tensors}
    rivals = tuple(dict.fromkeys(n for n in node.refs if n != name and n not in scalars))
    earlier = program.nodes[: program.nodes.index(node)]
    prefix = edit.prune(replace(program, nodes=earlier, outputs=(name, name, *rivals)))
    fn = runnable.load(prefix, "cpu")

    def evaluate(values: Values) -> list[torch.Tensor]:
        return [v.double() for v in fn(*runnable.arguments(prefix, "cpu", values))[1:]]

    current, *others = evaluate(start)
    feeding = edit.prune(replace(prefix, outputs=(name,))).tensors
    levers = [
        t.name
        for t in feeding
        if t.shape == current.shape and t.domain is Domain.ANY and t.name in start
        if t.role is Role.ARGUMENT and t.dtype.category != "bool"
    ]
    if not levers:
        return None
    lever = levers[rng.integers(len(levers))]
    numbers = [a.value for a in node.args if isinstance(a, Literal)]
    own = [float(v) for v in numbers if isinstance(v, int | float) and math.isfinite(v)]
    target = torch.from_numpy(rng.choice([*own, *own, *own, *_COMMON_KINKS], (*current.shape, 1)))[
        ..., 0
    ]
    for other in others[:1]:
        if torch.broadcast_shapes(other.shape, current.shape) == current.shape:
            target = torch.where(
                torch.from_numpy(rng.random((*current.shape, 1)))[..., 0] < 0.6, other, target
            )

    dtype = start[lever].dtype
    best, least = start[lever].double(), (current - target).abs().nan_to_num(math.inf, math.inf)
    x0, y0, x1 = best, current, best + 1
    for _ in range(SECANT_STEPS + 1):
        x1 = (x1 if dtype.is_floating_point else x1.round()).to(dtype).double()
        y1 = evaluate({**start, lever: x1.to(dtype)})[0]
        miss = (y1 - target).abs()
        best, least = torch.where(miss < least, x1, best), torch.fmin(miss, least)
        step = ((y1 - target) * (x1 - x0) / (y1 - y0)).nan_to_num(0, 0, 0)
        x0, y0, x1 = x1, y1, x1 - step
    return {**start, lever: best.to(dtype)}
