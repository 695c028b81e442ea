"""The kernel check: compute each buffer from the compiled values that fed it.

Every piece starts again from what the compiled code really held, so errors do not pile up, and a
branch, a top-k choice or a random draw is simply the one that the compiled code made.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_arg

from dtfuzz.capture.copies import is_plain, tensors_in
from dtfuzz.capture.generators import RandomState
from dtfuzz.capture.observe import Subject
from dtfuzz.capture.places import call_node, place_of
from dtfuzz.capture.recorder import by_name, is_pointwise, may_draw, op_name
from dtfuzz.capture.recording import KernelRun
from dtfuzz.capture.trace import trace
from dtfuzz.errors import first_line
from dtfuzz.oracle import second_opinion
from dtfuzz.oracle.compare import comparable
from dtfuzz.oracle.depth.faults import Fault, Tally
from dtfuzz.oracle.depth.noisy import Outlier, judge_by_noise
from dtfuzz.oracle.depth.precision import CASTS
from dtfuzz.oracle.depth.shadow import Shadow
from dtfuzz.oracle.depth.spread import HASTY_RUNS, is_same
from dtfuzz.oracle.judge import structural_mismatch
from dtfuzz.oracle.second_opinion import Sign
from dtfuzz.results.verdict import DRAWS_AGAIN, Blame, Judgement, Kind, Part, bug
from dtfuzz.targets.private import dispatch
from dtfuzz.targets.private.pytree import tree_map_only

Claims = dict[fx.Node, Tensor]
_INSIDE = Part.INTERMEDIATE, 0
_PRODUCTS = ("mm", "addmm", "bmm", "convolution")
_FEWEST_DRAWS = 256  # whose mean and spread are worth comparing
_DRAW_SIGMAS = 8
_UNTRIED_ROUNDINGS = 3  # the room that a lone op gets, had its result not equalled eager's


def check_kernels(
    run: KernelRun, tally: Tally, progress: Callable[[int, int], None]
) -> Fault | None:
    """The first buffer or result that is wrong."""
    nodes = list(run.graph.graph.nodes)
    placeholders = [node for node in nodes if node.op == "placeholder"]
    inputs = [_detached(value) for value in run.inputs]
    known: dict[fx.Node, Any] = dict(zip(placeholders, inputs, strict=True))
    groups = list(_claims(run, nodes, placeholders))
    for done, claims in enumerate(groups):
        progress(done, len(groups))
        rounded = [v for n, v in known.items() if tally.emulates_casts and _is_rounded(n)]
        piece = _Piece.ending_in(run, list(claims), known, tensors_in([inputs, rounded]))
        piece = replace(piece, emulates_casts=tally.emulates_casts)
        try:
            if fault := _check(piece, claims, tally):
                if not _is_misread(piece, claims, known, groups[done + 1 :]):
                    return fault
                continue
        except Exception as error:
            tally.doubts.append(f"{_name(piece.roots[0])} could not be run: {first_line(error)}")
        known |= {node: value for node, value in claims.items() if not _is_view(node)}
    return None


def check_draws_are_kept(runs: list[KernelRun]) -> Fault | None:
    """A backward pass must use its forward pass's random draws, and not make them again.

    Both are cut from one graph, so a draw that has the same name in each is the same draw.
    """
    forward = {run.graph_id: run for run in runs if not run.is_backward}
    for run in (run for run in runs if run.is_backward and run.graph_id in forward):
        first = forward[run.graph_id]
        earlier = {node.name: node for node in first.graph.graph.nodes if _draws(node)}
        for node in (n for n in run.graph.graph.nodes if _draws(n) and n.name in earlier):
            for name in (node.name, *(user.name for user in node.users)):
                taps = first.taps.get(name), run.taps.get(name)
                if taps[0] is not None and taps[1] is not None and not _is_tap(taps[0], taps[1]):
                    place = place_of(earlier[node.name])
                    wrong = replace(
                        bug(Kind.VALUE, DRAWS_AGAIN), op=_name(node), source=place.source
                    )
                    return Fault(wrong, "a random draw in the backward pass", place.module)
    return None


def _draws(node: fx.Node) -> bool:
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    if not is_seeded:
        return _name(node) in ("_random", "_randint")
    return may_draw(node.target, by_name(node.target, node.args, dict(node.kwargs)))


def _is_rounded(node: fx.Node) -> bool:
    """Whether its readers get what is stored, when casts are emulated. A sum's may get more.

    Eager rounds the results of its own ops, and not the steps of their decompositions.
    """
    origins = [n.meta.get("original_aten") or n.target for n in (node, *node.users)]
    name, *readers = map(op_name, origins)
    if name != _name(node) and set(readers) <= {name}:
        return False
    return name in _PRODUCTS or name in CASTS or is_pointwise(origins[0])


def _is_misread(
    piece: _Piece, claims: Claims, known: dict[fx.Node, Any], later: list[Claims]
) -> bool:
    """A buffer that seems wrong, but whose first reader got the right value, was not that value."""
    run, tapped = piece.run, known | claims
    for readers in later if all(node.name in run.taps for node in claims) else ():
        with_it = _Piece.ending_in(run, list(readers), tapped, [])
        if not with_it.operands.keys().isdisjoint(claims):
            without = _Piece.ending_in(run, list(readers), known, [])
            return bool(_check(with_it, readers, Tally())) and not _check(without, readers, Tally())
    return False


def _claims(run: KernelRun, nodes: list[fx.Node], placeholders: list[fx.Node]) -> Iterator[Claims]:
    """In the graph's order. The results of one op come together."""
    taps = {node: run.taps[node.name] for node in nodes if node.name in run.taps}
    after = dict(zip(placeholders, run.inputs_after, strict=True))
    writes = {node.args[0]: node for node in nodes if _writes_to_operand(node)}
    results = {writes[node]: after[node] for node in placeholders if node in writes}
    written = {value.untyped_storage() for value in results.values() if is_plain(value)}
    results |= dict(zip(nodes[-1].args[0], run.outputs, strict=True))  # type: ignore[arg-type]
    if not run.is_backward:  # which may reuse its inputs' memory
        results |= after
    for node, value in list(results.items()):
        is_tensor = isinstance(node, fx.Node) and isinstance(value, Tensor) and is_plain(value)
        if not is_tensor or (value.untyped_storage() in written and node not in writes.values()):
            del results[node]
    grouped: dict[Any, Claims] = defaultdict(dict)
    for node in nodes:
        if node in taps or (taps and node in results):
            owner = node.args[0] if node.target is operator.getitem else node
            grouped[owner][node] = taps[node] if node in taps else _detached(results.pop(node))
    yield from grouped.values()
    # A buffer may be overwritten between its tap and the end of the call.
    left = {n: _detached(v) for n, v in results.items() if n not in taps or not _is_tap(v, taps[n])}
    if left:
        yield left


def _is_tap(value: Tensor, tap: Tensor) -> bool:
    return is_same(value, tap.to(value.device))


def _detached(value: Any) -> Any:
    """A copy that is kept away from its device has no history, and is known by its identity."""
    return value.detach() if isinstance(value, Tensor) and value.requires_grad else value


@dataclass(frozen=True)
class _Piece:
    """The nodes between some values and the known values that they come from."""

    run: KernelRun
    roots: list[fx.Node]
    nodes: list[fx.Node]
    operands: dict[fx.Node, Any]
    exact: list[Tensor]  # the graph's own inputs: unlike a buffer, they hide no finer value
    emulates_casts: bool = False

    @classmethod
    def ending_in(
        cls, run: KernelRun, roots: list[fx.Node], known: dict[fx.Node, Any], exact: list[Tensor]
    ) -> _Piece:
        found, edge = set(), list(roots)
        while edge:
            if (node := edge.pop()) not in found:
                found.add(node)
                edge += [] if node in known else node.all_input_nodes
        operands = {node: known[node] for node in found if node in known}
        for node in found:
            if node.op == "get_attr":
                operands[node] = operator.attrgetter(node.target)(run.graph)  # type: ignore[arg-type]
        given = set(map(id, exact))
        at_home = {node: run.at_home(value) for node, value in operands.items()}
        exact = [at_home[node] for node, value in operands.items() if id(value) in given]
        return cls(run, roots, sorted(found - set(operands)), at_home, exact)

    def evaluate(self, shadow: Shadow | None = None) -> Claims:
        values = dict(self.operands)
        for node in self.nodes:
            if shadow and self.emulates_casts:
                shadow.emulates_casts = _is_rounded(node)
            args, kwargs = map_arg((node.args, dict(node.kwargs)), values.__getitem__)
            if _writes_to_operand(node):
                args = (values[node.all_input_nodes[0]].clone(), *args[1:])
            try:
                values[node] = call_node(node, args, kwargs)
            except RuntimeError:  # Inductor lays buffers out its own way, and copies for a library
                args, kwargs = tree_map_only(Tensor, Tensor.contiguous, (args, kwargs))
                values[node] = call_node(node, args, kwargs)
        return {root: values[root] for root in self.roots}

    def shadowed(self, **settings: Any) -> tuple[Shadow, Claims]:
        with Shadow(self.exact, **settings) as shadow:
            values = self.evaluate(shadow)
        return shadow, {root: shadow.value(value) for root, value in values.items()}


def _check(piece: _Piece, claims: Claims, tally: Tally) -> Fault | None:
    kept, claims = claims, {node: piece.run.at_home(claim) for node, claim in claims.items()}
    generators = RandomState(tensor.device for tensor in claims.values())
    eager = piece.evaluate()
    tally.values += len(claims)
    if generators.has_moved():
        return _check_draws(piece, claims, eager)
    differing: Claims = {}
    for node, claim in list(claims.items()):
        if misshapen := structural_mismatch({_INSIDE: eager[node]}, {_INSIDE: claim}):
            if node.name not in piece.run.taps:
                return _fault(piece, node, misshapen)
            del piece.run.taps[node.name], kept[node]  # the buffer holds it in some other form
        elif not is_same(claim, eager[node]):
            differing[node] = claim
        elif claim.is_floating_point() and claim.itemsize > 1 and piece.nodes:
            tally.resolutions.append(_UNTRIED_ROUNDINGS * torch.finfo(claim.dtype).eps / 2)
    if not differing:
        return None
    outlier = judge_by_noise(piece.shadowed, differing, eager, tally.resolutions, True, tally.runs)
    if outlier and (specified := _specified(piece, differing, eager)) is not None:
        outlier = judge_by_noise(piece.shadowed, specified, eager, [], runs=tally.runs)
    if outlier is None:
        return None
    if cause := piece.shadowed()[0].undefined:
        tally.remarks.append(f"values that hang on {cause} went unchecked")
        return None
    sign = _against_eager(piece, outlier, differing[outlier.key], eager[outlier.key])
    if sign is Sign.LOOPS:  # which these inputs do not show to be wrong
        tally.remarks.append(f"some values went unchecked: {sign.value}")
        return None
    fault = _fault(piece, outlier.key, outlier.as_bug(*_INSIDE))
    if sign is None:
        return fault
    judgement = replace(fault.judgement, blame=Blame.EAGER, reason=sign.value)
    return Fault(judgement, fault.where, fault.module)


def _against_eager(
    piece: _Piece, outlier: Outlier[fx.Node], claim: Tensor, eager: Tensor
) -> Sign | None:
    """What shows that eager, and not the compiled code, has this value wrong."""
    node = outlier.key
    for _ in range(second_opinion.REPEATS):
        again = {node: piece.evaluate()[node]}
        again = _specified(piece, again, {node: eager}) or again
        if second_opinion.differs_grossly(comparable(eager), comparable(again[node])).any():
            exact = {node: piece.shadowed()[1][node].to(eager.dtype)}
            runs = {node: eager}, again
            if any(judge_by_noise(piece.shadowed, r, exact, [], runs=HASTY_RUNS) for r in runs):
                return Sign.UNREPEATABLE
    claim, eager = comparable(claim), comparable(eager)
    asked = unexplained = second_opinion.asked(outlier.excess.wrong.reshape(claim.shape))
    for opinion in second_opinion.opinions(piece.evaluate, node, eager, claim, asked):
        if not (unexplained := unexplained & ~opinion.sides).any():
            return opinion.sign
    return None


def _specified(piece: _Piece, claims: Claims, eager: Claims) -> Claims | None:
    """With eager's values in memory that nothing writes, such as padding. None if there is none."""
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)  # it fills all new memory
    try:
        filled = piece.evaluate()
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
    unwritten = {node: _is_filler(filled[node]) for node in claims}
    if not any(map(_may_leave_gaps, piece.nodes)):  # a result may just have the filler's value
        unwritten = {node: where & ~_is_filler(eager[node]) for node, where in unwritten.items()}
    if not any(where.any() for where in unwritten.values()):
        return None
    return {node: torch.where(unwritten[node], eager[node], claims[node]) for node in claims}


def _may_leave_gaps(node: fx.Node) -> bool:
    """Where it does, eager's result may hold a filler too, from the memory's last use."""
    is_one_of_several = node.target is operator.getitem and not _is_view(node.all_input_nodes[0])
    return is_one_of_several or "empty" in _name(node)


def _is_filler(tensor: Tensor) -> Tensor:
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor.isnan()
    if tensor.dtype is torch.bool:
        return torch.zeros_like(tensor)
    return tensor == torch.full_like(tensor, torch.iinfo(tensor.dtype).max)


def _check_draws(piece: _Piece, claims: Claims, eager: Claims) -> Fault | None:
    """Draws that hang on no float are independent, so their moments can be held to eager's."""
    if any(tensor.is_floating_point() for tensor in tensors_in(list(piece.operands.values()))):
        return None
    computing = [node for node in piece.nodes if _name(node) != "inductor_lookup_seed"]
    for node, claim in claims.items():
        if computing != [node] or claim.numel() < _FEWEST_DRAWS or "seed" in _name(node):
            continue
        for power in (1, 2):
            ours, theirs = claim.double() ** power, eager[node].double() ** power
            room = _DRAW_SIGMAS * (ours.var() + theirs.var()).sqrt() / claim.numel() ** 0.5
            if (ours.mean() - theirs.mean()).abs() > room:
                moment = "mean" if power == 1 else "mean square"
                sides = f"{float(ours.mean()):.4g}, and eager's {float(theirs.mean()):.4g}"
                return _fault(piece, node, bug(Kind.VALUE, f"its draws' {moment} is {sides}"))
    return None


def _fault(piece: _Piece, root: fx.Node, judgement: Judgement) -> Fault:
    last = root
    while (_is_view(last) or last.target is operator.getitem) and last.all_input_nodes:
        last = last.all_input_nodes[0]
    if last.op == "placeholder":
        reason = f"a kernel wrote to an input that it should only read: {judgement.reason}"
        return Fault(replace(judgement, reason=reason), "an input of a compiled graph")
    ops = trace(
        Subject(lambda *_: piece.evaluate(), lambda _: ()), (list(piece.operands.values()),)
    )
    ops.scalars.clear()
    computing = [n for n, step in enumerate(ops.steps) if step.computes]
    # Every other op can be tried alone later, so one that cannot is the best guess until then.
    op = next(filter(_is_opaque, reversed(piece.nodes)), last)
    place = place_of(op)
    if len(names := list(dict.fromkeys(ops.steps[n].name for n in computing))) > 1:
        judgement = replace(judgement, reason=f"{judgement.reason}; it comes of {', '.join(names)}")
    return Fault(
        replace(judgement, op=_name(op), source=place.source),
        f"the result of {_name(last)}{' in the backward pass' if piece.run.is_backward else ''}",
        place.module,
        ops,
        computing[-1] if computing else None,
        in_kernels=True,
    )


def _name(node: fx.Node) -> str:
    wraps = "auto_functionalized" in str(node.target)  # a custom op that writes to its operands
    return op_name(node.args[0] if wraps else node.target)


def _is_opaque(node: fx.Node) -> bool:
    return getattr(node.target, "namespace", None) == "higher_order"


def _is_view(node: fx.Node) -> bool:
    return bool(getattr(node.target, "is_view", False))


def _writes_to_operand(node: fx.Node) -> bool:
    arguments = dispatch.parameters_of(node.target)
    return bool(arguments and arguments[0].alias_info and arguments[0].alias_info.is_write)
