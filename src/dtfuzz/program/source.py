"""Render a program as a case file. The fuzzer runs this very text, so reproducers cannot drift."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from dtfuzz.dtypes import DType, Number
from dtfuzz.ops import op_of
from dtfuzz.program.contexts import CALLS, Context
from dtfuzz.program.graph import (
    DEVICE,
    ELLIPSIS,
    SWITCHBOARDS,
    Draw,
    Form,
    GradMode,
    Group,
    Input,
    Layout,
    Literal,
    Node,
    Operand,
    Program,
    Recipe,
    Ref,
    Role,
    Span,
    Symbol,
    Tensor,
    is_argument,
)

MARKER = '"""Written by dtfuzz.'  # how every exported file starts, in every release
INDENT = "    "
# How each layout is made from a contiguous tensor `{0}` of shape `{1}`.
LAYOUTS = {
    Layout.CONTIGUOUS: "{0}",
    Layout.TRANSPOSED: "{0}.mT.contiguous().mT",
    Layout.SLICED: "{0}.repeat_interleave(2, -1)[..., ::2]",
    Layout.EXPANDED: "{0}[..., :1].expand({1})",
    Layout.CHANNELS_LAST: "{0}.movedim(1, -1).contiguous().movedim(-1, 1)",
    Layout.MISALIGNED: "F.pad({0}.flatten(), (1, 0))[1:].view({1})",
}
_CAPTURES = {
    Role.ATTRIBUTE: "fn.{0} = {1}",
    Role.BUFFER: 'fn.register_buffer("{0}", {1})',
    Role.PARAMETER: "fn.{0} = torch.nn.Parameter({1}, requires_grad={2})",
}
# The catalogue spells these as expressions that give the written tensor.
_ASSIGNMENTS = {
    "setitem": "{0}[:] = {1}",
    "setitem_slice": "{0}[{2}:] = {1}[{2}:]",
    "setitem_column": "{0}[..., {2}] = {1}",
    "setitem_mask": "{0}[{1}] = {2}",
}
_IMPORTS = {"F.": "import torch.nn.functional as F\n", "@triton.": "import triton\n"}
_IMPORTS |= {" tl.": "import triton.language as tl\n"}
_IMPORTS |= {f"{m}.": f"import {m}\n" for m in (*SWITCHBOARDS.values(), "torch._inductor.config")}
_IMPORTS |= {".quantized_decomposed.": "import torch.ao.quantization.fx._decomposed\n"}
_IMPORTS |= {" checkpoint(": "from torch.utils.checkpoint import checkpoint\n"}
_IMPORTS |= {" scan(": "from torch._higher_order_ops.scan import scan\n"}


def literal(value: object) -> str:
    if isinstance(value, DType):
        return f"torch.{value.torch_name}"
    if isinstance(value, float) and not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "-torch.inf"
    return repr(value)


def template(node: Node) -> str:
    op = op_of(node.op)
    if op.is_variadic:
        holes = [f"{{{n}}}" for n in range(len(node.args) + len(node.keywords))]
        keys = [""] * len(node.args) + [f"{key}=" for key, _ in node.keywords]
        operands = list(map(str.__add__, keys, holes))[op.template.startswith("{0}") :]
        return op.template.replace("...", ", ".join(operands))
    text = {Form.PLAIN: op.template, Form.IN_PLACE: op.in_place, Form.OUT: op.out}[node.form]
    if text is None:
        raise ValueError(f"{node.op} has no {node.form} form")
    return text


def expression(node: Node, captured: frozenset[str] = frozenset(), form: str | None = None) -> str:
    """The call that `node` makes, such as `torch.remainder(x0, 1.7)`, or else this template."""
    form, infix = form or template(node), op_of(node.op).infix

    def text(arg: Operand, in_subscript: bool = False) -> str:
        match arg:
            case Ref(name):
                return _read(name, captured)
            case Symbol(name):
                return name if arg in (DEVICE, ELLIPSIS) else f"torch.{name}"
            case Span(items):
                return ":".join("" if i == Literal(None) else text(i) for i in items).removesuffix(
                    ":"
                )
            case Group(items) if in_subscript and items:
                return ", ".join(map(text, items))
            case Group(items):
                return f"[{', '.join(map(text, items))}]"
        return literal(arg.value)

    operands = (*node.args, *(operand for _, operand in node.keywords))
    texts = (text(arg, f"[{{{n}}}]" in form) for n, arg in enumerate(operands))
    return form.format(*(f"({t})" if infix and t.startswith("-") else t for t in texts))


def statement(node: Node, captured: frozenset[str] = frozenset(), form: str | None = None) -> str:
    call = expression(node, captured, _ASSIGNMENTS.get(node.op, form) if node.parts == () else form)
    if node.parts is None:
        return f"{node.name} = {call}"
    if len(node.parts) == 1:
        return f"({node.parts[0]},) = {call}"
    return f"{', '.join(node.parts)} = {call}" if node.parts else call


def preludes(program: Program) -> list[str]:
    """The definitions, such as custom ops, that the program's own ops need."""
    return list(dict.fromkeys(filter(None, (op_of(op).prelude for op in program.ops))))


def function(program: Program) -> str:
    """The definition of `fn`: a function, or a module when the program captures tensors."""
    captured = frozenset(tensor.name for tensor in program.captured)
    program = program if _ASSIGNMENTS.keys().isdisjoint(program.ops) else _assigning(program)
    body = []
    for context, run in itertools.groupby(program.nodes, key=lambda node: node.context):
        nodes = list(run)
        lines = _in_regions(nodes, captured, _device(program, captured))
        body += _in_context(context, program, nodes, lines) if context else lines
    body = _autocasting(body, program.autocast, _device(program, captured))
    if any(DEVICE in (*node.args, *dict(node.keywords).values()) for node in program.nodes):
        body.insert(0, f"device = {_device(program, captured)}")
    returned = ", ".join(_read(name, captured) for name in program.outputs)
    body.append(f"return {returned or '()'}")
    names = [item.name for item in program.arguments]
    if not captured:
        return _definition(f"fn({', '.join(names)})", body)
    forward = _definition(f"forward({', '.join(['self', *names])})", body).splitlines()
    return "\n".join(["class Model(torch.nn.Module):", *_indented(forward), "\n\nfn = Model()\n"])


def _assigning(program: Program) -> Program:
    """Assignments give no result, so what reads one reads the tensor that it wrote."""
    written: dict[str, str] = {}
    nodes = []
    for node in program.nodes:
        node = node.with_refs(lambda ref: Ref(written.get(ref.name, ref.name)))
        if node.op in _ASSIGNMENTS:
            written[node.name], node = node.refs[0], replace(node, parts=())
        nodes.append(node)
    outputs = tuple(written.get(name, name) for name in program.outputs)
    return replace(program, nodes=tuple(nodes), outputs=outputs)


def _in_regions(nodes: list[Node], captured: frozenset[str], device: str) -> list[str]:
    body = []
    for (dtype, no_grad), run in itertools.groupby(nodes, key=lambda n: (n.autocast, n.no_grad)):
        lines = [statement(node, captured) for node in run]
        lines = ["with torch.no_grad():", *_indented(lines)] if no_grad else lines
        body += _autocasting(lines, dtype, device)
    return body


def _autocasting(lines: list[str], dtype: DType | None, device: str) -> list[str]:
    if dtype is None:
        return lines
    how = "enabled=False" if dtype is DType.FP32 else f"dtype={literal(dtype)}"
    return [f"with torch.autocast({device}.type, {how}):", *_indented(lines)]


def _in_context(
    context: Context, program: Program, nodes: list[Node], lines: list[str]
) -> list[str]:
    made = [name for node in nodes for name in node.results]
    at_hand = {*made, *(tensor.name for tensor in program.captured)}
    taken = list(dict.fromkeys(name for node in nodes for name in node.refs if name not in at_hand))
    needed = {name for node in program.nodes if node not in nodes for name in node.refs}
    returned = ", ".join(name for name in made if name in needed or name in program.outputs)
    takes_one = "{x}" in CALLS[context]
    if not returned or (takes_one and not taken):
        return lines
    name, operands = f"body_{nodes[0].name}", ", ".join(taken[:1] if takes_one else taken)
    definition = _definition(f"{name}({operands})", [*lines, f"return {returned}"])
    call = CALLS[context].format(f=name, x=operands, all=operands).replace(", , ", ", ")
    return [*definition.splitlines(), f"{returned} = {call}"]


def case_body(program: Program) -> str:
    """A case file without its imports: the settings, `fn` and `make_inputs`."""
    options = ", ".join(f"{key!r}: {literal(value)}" for key, value in program.options.items())
    settings = {
        f"DYNAMIC = {program.dynamic}": program.dynamic is not False,
        "FULLGRAPH = True": program.fullgraph,
        f"OPTIONS = {{{options}}}": bool(options),
        f'GRAD_MODE = "{program.grad_mode}"': program.grad_mode is not GradMode.ENABLED,
        'INCOMING_GRAD = "random"': program.random_incoming_grad and program.backward,
    }
    parts = [
        "".join(f"{module}.{key} = {literal(value)}\n" for module, key, value in program.switches),
        "".join(f"{line}\n" for line, on in settings.items() if on),
        *preludes(program),
        function(program),
        _definition("make_inputs(device)", _making(program.inputs, "return {}")),
    ]
    captured = {tensor.name for tensor in program.captured}
    earlier = [tuple(i for i in call if i.name not in captured) for call in program.calls[:-1]]
    if len(earlier) == 1:
        parts.append(_definition("make_earlier_inputs(device)", _making(earlier[0], "return {}")))
    elif earlier:
        lines = [line for call in earlier for line in _making(call, "calls.append({})")]
        parts.append(
            _definition("make_earlier_calls(device)", ["calls = []", *lines, "return calls"])
        )
    return "\n\n".join(filter(None, parts))


def imports(body: str) -> str:
    return "import torch\n" + "".join(line for mark, line in _IMPORTS.items() if mark in body)


def case_file(program: Program) -> str:
    body = case_body(program)
    return f"{imports(body)}\n\n{body}"


def contents(tensor: Tensor) -> str:
    """An expression in `device` for a contiguous tensor that holds this one's values."""
    if tensor.recipe:
        return _drawn(tensor, tensor.recipe)
    where = f"dtype={literal(tensor.dtype)}" + ("" if tensor.on_cpu else ", device=device")
    values = [_element(value, tensor.dtype) for value in tensor.values[: tensor.numel] or (0,)]
    if not tensor.shape:
        return f"torch.tensor({values[0]}, {where})"
    if len(values) == 1:
        return f"torch.full({tensor.shape}, {values[0]}, {where})"
    text = f"torch.tensor([{', '.join(values)}], {where})"
    if len(values) < tensor.numel:
        text += f".repeat({math.ceil(tensor.numel / len(values))})"
        text += f"[:{tensor.numel}]" if tensor.numel % len(values) else ""
    return f"{text}.reshape{tensor.shape}" if len(tensor.shape) > 1 else text


def _drawn(tensor: Tensor, recipe: Recipe) -> str:
    """On the CPU, whose generator gives the same values on every machine."""
    seeded, dtype = f"generator=torch.Generator().manual_seed({recipe.seed})", literal(tensor.dtype)
    a, b = literal(recipe.a), literal(recipe.b)
    if recipe.draw is Draw.WHOLE:
        text = f"torch.randint({a}, {literal(recipe.b + 1)}, {tensor.shape}, {seeded})"
    else:
        text = f"torch.empty({tensor.shape}).{recipe.draw}_({a}, {b}, {seeded})"
    if recipe.pins:
        positions, values = zip(*recipe.pins, strict=True)
        pinned = replace(tensor, shape=(len(values),), values=values, recipe=None, on_cpu=True)
        text += f".to({dtype}).put(torch.tensor({list(positions)}), {contents(pinned)})"
    return f"{text}.to({dtype})" if tensor.on_cpu else f"{text}.to(device, {dtype})"


def _making(inputs: tuple[Input, ...], ending: str) -> list[str]:
    """The statements that make these inputs, and hand over the arguments among them."""
    viewed = {item.alias_of for item in inputs if isinstance(item, Tensor)}
    lines: list[str] = []
    for item in inputs:
        if not isinstance(item, Tensor):
            lines.append(f"{item.name} = {literal(item.value)}")
        elif item.role is not Role.STORAGE or item.name in viewed:
            lines += _placing(item)
    names = [item.name for item in inputs if is_argument(item)]
    return [*lines, ending.format(f"({', '.join(names)}{',' if len(names) == 1 else ''})")]


def _placing(tensor: Tensor) -> Iterator[str]:
    if tensor.alias_of is None:
        text = LAYOUTS[tensor.layout].format(contents(tensor), tensor.shape)
    elif tensor.stride is None:
        text = f"{tensor.alias_of}.view_as({tensor.alias_of})"
    else:
        text = f"{tensor.alias_of}.as_strided({tensor.shape}, {tensor.stride}, {tensor.offset})"
    is_whole_view = tensor.alias_of is not None and tensor.stride is None
    if tensor.requires_grad and tensor.role is not Role.PARAMETER and not is_whole_view:
        text += ".requires_grad_()"
    yield _CAPTURES.get(tensor.role, "{0} = {1}").format(tensor.name, text, tensor.requires_grad)
    if tensor.dynamic_dims:
        # Unlike `mark_dynamic`, it does not make it the caller's error if a size is specialised.
        yield f"torch._dynamo.maybe_mark_dynamic({tensor.name}, {list(tensor.dynamic_dims)})"


def _element(value: Number, dtype: DType) -> str:
    value = dtype.fit(value)
    if dtype is DType.FP32 and math.isfinite(value):
        # fp32 needs at most nine digits, and most values far fewer than their repr has.
        for digits in range(1, 10):
            short = float(f"{value:.{digits}g}")
            if dtype.fit(short) == value and abs(short) <= dtype.highest:
                return literal(short)
    return literal(value)


def _read(name: str, captured: frozenset[str]) -> str:
    return f"self.{name}" if name in captured else name


def _device(program: Program, captured: frozenset[str]) -> str:
    reachable = [t for t in program.tensors if t.role is not Role.STORAGE]
    anchor = min(reachable, key=lambda tensor: tensor.on_cpu)
    return f"{_read(anchor.name, captured)}.device"


def _definition(signature: str, body: list[str]) -> str:
    return "\n".join([f"def {signature}:", *_indented(body)]) + "\n"


def _indented(lines: list[str]) -> list[str]:
    return [INDENT + line for line in lines]
