"""Cut a user's captured model into programs that are small enough to fuzz.

A piece is a stretch of the model's ops, on inputs with the dtypes, shapes and layouts that those
ops met in it. Layers repeat, so a stretch is left out if its ops are all in earlier pieces.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from dtfuzz.capture import convert, definitions, loading
from dtfuzz.capture.files import BadFile
from dtfuzz.capture.tensors import Inputs
from dtfuzz.errors import UserError, first_line
from dtfuzz.generate.mutate import is_ordinary
from dtfuzz.inputs import runnable
from dtfuzz.inputs.describe import describe
from dtfuzz.ops import op_of
from dtfuzz.program import edit
from dtfuzz.program.graph import (
    Draw,
    Literal,
    Node,
    Operand,
    Program,
    Recipe,
    Ref,
    Role,
    Scalar,
    Tensor,
)
from dtfuzz.results.finding import Setup
from dtfuzz.targets.private.dispatch import parameters_of, runs_on_cpu

LENGTHS = (1, 6, 24, 96)  # of pieces, in statements: one op, a fused kernel, a block, a layer
MAX_SECONDS = 1.0  # of CPU time in eager; a dearer piece would pass for a hang when it is compiled
_OVERLAP = 2  # pieces of one length that hold an op, so that every cut falls inside another
_FEW_VALUES, _FEW_DISTINCT = 64, 4  # more are weights or activations, and not flags or masks
_ATTENTION_KEYWORDS = {"attn_mask": "attn_mask", "attn_bias": "attn_mask"} | {
    name: name for name in ("dropout_p", "is_causal", "scale")
}


@dataclass
class Cutting:
    pieces: list[Program] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def serve(connection: Any, path: Path, setup: Setup | None) -> None:
    """Send the file's pieces, the code that defines their custom ops and remarks; or an error."""
    torch.set_num_threads(1)
    try:
        if setup:
            loading.apply_setup(setup)
        found, cutting = convert.convert(path), Cutting()
        for program, _, error in found:
            cut(program, cutting, _device_for(program)) if program else cutting.remarks.append(
                str(error)
            )
        if not cutting.pieces:
            raise UserError(next(iter(cutting.remarks), "it computes nothing with torch"))
        prelude = definitions.of_ops({op for piece in cutting.pieces for op in piece.ops})
        connection.send((cutting.pieces, prelude, cutting.remarks))
    except UserError as error:
        connection.send(error)


def cut(model: Program, cutting: Cutting, device: str = "cpu") -> None:
    """The model runs on `device`, so an op that the CPU lacks costs only its own pieces."""
    try:
        model, forms = _surveyed(model, device)
    except BadFile as error:
        cutting.remarks.append(str(error))
        return
    starts = [stretch for length in LENGTHS for stretch in _stretches(model, forms, length)]
    live, lost = runnable.make(model.inputs, device), Counter[str]()
    for position, node in enumerate(model.nodes):
        for stretch in dict.fromkeys(s for s in starts if s.start == position):
            try:
                cutting.pieces.append(_usable(_piece(model, stretch, live)))
            except BadFile as error:
                lost[str(error)] += 1
        runnable.step(model, node, live, device)
    cutting.remarks += (f"{count} of its pieces are left out: {why}" for why, count in lost.items())


def _device_for(model: Program) -> str:
    """The CPU, unless the model calls an op that only this machine's accelerator has."""
    ops = [attrgetter(op)(torch.ops) for op in set(model.ops) if op_of(op).is_overload]
    accelerator = not all(map(runs_on_cpu, ops)) and torch.accelerator.current_accelerator(True)
    return accelerator.type if accelerator else "cpu"


def _surveyed(model: Program, device: str) -> tuple[Program, list[Hashable]]:
    """The model as any device can run it, and for each node what the compiler sees of it."""
    live = runnable.make(model.inputs, device)
    used = {*model.outputs, *(name for node in model.nodes for name in node.refs)}

    def seen(ref: Ref) -> Operand:
        value = live[ref.name]
        is_tensor = isinstance(value, torch.Tensor)
        return Literal(repr((value.dtype, value.shape, value.stride()) if is_tensor else value))

    nodes, forms = [], []
    for node in model.nodes:
        if node.parts and used.isdisjoint(node.parts[1:]):
            node = _portable(node, live)
        form = node.with_refs(seen)
        try:
            runnable.step(model, node, live, device)
        except Exception as error:
            raise BadFile(f"{device} cannot run its {node.op}: {first_line(error)}") from error
        nodes.append(node)
        forms.append((form.op, form.args, form.keywords))
    return replace(model, nodes=tuple(nodes)), forms  # type: ignore[return-value]


def _portable(node: Node, live: dict[str, Any]) -> Node:
    """Replace a kernel that eager chose for one device with the op that any device runs."""
    assert node.parts
    if node.op.startswith("aten.cudnn_batch_norm."):
        return replace(node, op="aten.native_batch_norm.default", parts=node.parts[:3])
    if not node.op.startswith("aten._scaled_dot_product") or "backward" in node.op:
        return node
    names = (argument.name for argument in parameters_of(attrgetter(node.op)(torch.ops)))
    given = dict(zip(names, node.args, strict=False)) | dict(node.keywords)
    keywords = [(new, given[old]) for old, new in _ATTENTION_KEYWORDS.items() if old in given]
    if len({live[name].size(-3) for name in node.refs[:2]}) > 1:
        keywords.append(("enable_gqa", Literal(True)))
    fused = replace(node, op="F.scaled_dot_product_attention", args=node.args[:3], parts=None)
    return replace(fused, name=node.parts[0], keywords=tuple(keywords))


def _stretches(model: Program, forms: Sequence[Hashable], length: int) -> Iterator[range]:
    covered: Counter[Hashable] = Counter()
    for start in range(0, len(forms), max(1, length // _OVERLAP)):
        stretch = range(start, min(start + length, len(forms)))
        held = {forms[n] for n in stretch if _computes(model.nodes[n])}
        if any(covered[form] < min(length, _OVERLAP) for form in held):
            covered.update(held)
            yield stretch
        if stretch.stop == len(forms):
            return


def _computes(node: Node) -> bool:
    if not op_of(node.op).is_overload:
        return op_of(node.op).family != "shape"
    is_view = attrgetter(node.op)(torch.ops).is_view or "_unsafe_view" in node.op
    return not is_view and "empty" not in node.op


def _piece(model: Program, stretch: range, live: dict[str, Any]) -> Program:
    """The stretch as a program that returns what the rest of the model reads.

    `live` holds the model's values just before the stretch.
    """
    nodes = model.nodes[stretch.start : stretch.stop]
    made = [name for node in nodes for name in node.results]
    wanted = {*model.outputs, *(n for node in model.nodes[stretch.stop :] for n in node.refs)}
    roles = {tensor.name: tensor.role for tensor in model.tensors}
    inputs, scalars, renamed = Inputs(object, []), [], {}
    for name in dict.fromkeys(n for node in nodes for n in node.refs if n not in made):
        if isinstance(value := live[name], torch.Tensor):
            renamed[name] = Ref(inputs.add(value, roles.get(name, Role.ARGUMENT)))
        else:
            scalars.append(Scalar(name, value))
    if not renamed:
        renamed[""] = Ref(inputs.add(torch.zeros(1), Role.ARGUMENT))  # to tell it its device
    written = {renamed[node.written].name for node in nodes if node.written in renamed}
    piece = replace(
        model,
        inputs=(*inputs.described(model.backward, written), *scalars),
        nodes=nodes,
        outputs=tuple(name for name in made if name in wanted),
        earlier=(),
        dynamic=bool(model.dynamic or (model.earlier and model.dynamic is None)),
        random_incoming_grad=True,
    )
    # Autograd lets nothing write to a leaf, which this input was not.
    piece = edit.map_tensors(
        edit.substitute(piece, renamed),
        lambda t: replace(t, requires_grad=False) if t.name in written else t,
    )
    return edit.tidy(piece, keep_order=True)


def _usable(piece: Program) -> Program:
    """With drawn values in place of the model's own, if it computes ordinary numbers on them."""
    for candidate in (edit.map_tensors(piece, _drawn), piece) if piece.nodes else ():
        started = time.process_time()
        if is_ordinary(candidate):
            if time.process_time() - started > MAX_SECONDS and candidate.is_large:
                raise BadFile(f"eager takes over {MAX_SECONDS:g} CPU-second for each")
            return candidate
    raise BadFile("alone, eager refuses them or gives NaN")


def _drawn(tensor: Tensor) -> Tensor:
    if not tensor.dtype.is_float or not tensor.values:
        return tensor
    distinct = set(tensor.values)
    if len(distinct) == 1 and tensor.role is Role.PARAMETER:
        # Gains start as ones and biases as zeros, which would hide their being left out.
        seed = len(tensor.name) + tensor.numel
        return replace(tensor, values=(), recipe=Recipe(Draw.NORMAL, tensor.values[0], 0.1, seed))
    if len(tensor.values) <= _FEW_VALUES or len(distinct) <= _FEW_DISTINCT:
        return tensor
    recipe = describe(tensor.name, runnable.own_values(tensor), _FEW_VALUES).recipe
    return replace(tensor, values=(), recipe=recipe)
