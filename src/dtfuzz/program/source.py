"""Render a program as a case file. The fuzzer runs this very text, so reproducers cannot drift."""

from __future__ import annotations

import math
from dataclasses import replace

from dtfuzz.ops import CATALOGUE
from dtfuzz.program.dtypes import DType, Number
from dtfuzz.program.graph import (
    Form,
    Input,
    Layout,
    Node,
    Operand,
    Program,
    Ref,
    Role,
    Scalar,
    Tensor,
)

INDENT = "    "
# How each layout is made from a contiguous tensor `{0}` of shape `{1}`.
LAYOUTS = {
    Layout.CONTIGUOUS: "{0}",
    Layout.TRANSPOSED: "{0}.mT.contiguous().mT",
    Layout.SLICED: "{0}.repeat_interleave(2, -1)[..., ::2]",
    Layout.EXPANDED: "{0}[..., :1].expand({1})",
}
_CAPTURES = {
    Role.ATTRIBUTE: "fn.{0} = {1}",
    Role.BUFFER: 'fn.register_buffer("{0}", {1})',
    Role.PARAMETER: "fn.{0} = torch.nn.Parameter({1}, requires_grad=False)",
}


def literal(value: object) -> str:
    if isinstance(value, DType):
        return f"torch.{value.torch_name}"
    if isinstance(value, float) and not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "-torch.inf"
    return repr(value)


def template(node: Node) -> str:
    op = CATALOGUE[node.op]
    text = {Form.PLAIN: op.template, Form.IN_PLACE: op.in_place, Form.OUT: op.out}[node.form]
    if text is None:
        raise ValueError(f"{node.op} has no {node.form} form")
    return text


def expression(node: Node, captured: frozenset[str] = frozenset()) -> str:
    """The call that `node` makes, such as `torch.remainder(x0, 1.7)`."""
    op = CATALOGUE[node.op]

    def operand(arg: Operand) -> str:
        if isinstance(arg, Ref):
            return f"self.{arg.name}" if arg.name in captured else arg.name
        text = literal(arg.value)
        return f"({text})" if op.infix and text.startswith("-") else text

    return template(node).format(*map(operand, node.args))


def function(program: Program) -> str:
    """The definition of `fn`: a function, or a module when the program captures tensors."""
    captured = frozenset(tensor.name for tensor in program.captured)

    def read(name: str) -> str:
        return f"self.{name}" if name in captured else name

    body = [f"{node.name} = {expression(node, captured)}" for node in program.nodes]
    if program.autocast is not None:
        anchor = min(program.tensors, key=lambda tensor: tensor.on_cpu)
        settings = f"{read(anchor.name)}.device.type, dtype={literal(program.autocast)}"
        body = [f"with torch.autocast({settings}):", *_indented(body)]
    body.append("return " + ", ".join(map(read, program.outputs)))
    names = [item.name for item in program.arguments]
    if not captured:
        return "\n".join([f"def fn({', '.join(names)}):", *_indented(body)]) + "\n"
    forward = [f"def forward({', '.join(['self', *names])}):", *_indented(body)]
    return (
        "\n".join(["class Model(torch.nn.Module):", *_indented(forward)]) + "\n\n\nfn = Model()\n"
    )


def case_body(program: Program) -> str:
    """A case file without its imports: the settings, `fn` and `make_inputs`."""
    settings = {
        "DYNAMIC = True": program.dynamic,
        'OPTIONS = {"emulate_precision_casts": True}': program.emulate_casts,
        'INCOMING_GRAD = "random"': program.random_incoming_grad and program.backward,
    }
    parts = [
        "".join(f"{line}\n" for line, on in settings.items() if on),
        function(program),
        _maker("make_inputs", program.inputs),
    ]
    if program.has_earlier_call:
        parts.append(_maker("make_earlier_inputs", tuple(map(as_earlier, program.arguments))))
    return "\n\n".join(filter(None, parts))


def imports(body: str) -> str:
    return "import torch\n" + ("import torch.nn.functional as F\n" if "F." in body else "")


def case_file(program: Program) -> str:
    body = case_body(program)
    return f"{imports(body)}\n\n{body}"


def as_earlier(item: Input) -> Input:
    """The input as the earlier call of a dynamic program passes it."""
    if isinstance(item, Scalar):
        return item if item.earlier_value is None else Scalar(item.name, item.earlier_value)
    if item.earlier_shape is None:
        return item
    return replace(item, shape=item.earlier_shape, earlier_shape=None)


def _maker(name: str, inputs: tuple[Input, ...]) -> str:
    lines, arguments = [], []
    for item in inputs:
        if isinstance(item, Tensor) and item.role is not Role.ARGUMENT:
            lines.append(_CAPTURES[item.role].format(item.name, _tensor(item)))
            continue
        value = _tensor(item) if isinstance(item, Tensor) else literal(item.value)
        lines.append(f"{item.name} = {value}")
        arguments.append(item.name)
    lines.append(f"return ({', '.join(arguments)}{',' * (len(arguments) == 1)})")
    return "\n".join([f"def {name}(device):", *_indented(lines)]) + "\n"


def _tensor(tensor: Tensor) -> str:
    if tensor.alias_of is not None:
        return f"{tensor.alias_of}.view_as({tensor.alias_of})"
    where = f"dtype={literal(tensor.dtype)}" + ("" if tensor.on_cpu else ", device=device")
    values = [_element(value, tensor.dtype) for value in tensor.values[: tensor.numel] or (0,)]
    if not tensor.shape:
        text = f"torch.tensor({values[0]}, {where})"
    elif len(values) == 1:
        text = f"torch.full({tensor.shape}, {values[0]}, {where})"
    else:
        text = f"torch.tensor([{', '.join(values)}], {where})"
        if len(values) < tensor.numel:
            text += f".repeat({math.ceil(tensor.numel / len(values))})"
            text += f"[:{tensor.numel}]" if tensor.numel % len(values) else ""
        text += f".reshape{tensor.shape}" if len(tensor.shape) > 1 else ""
    text = LAYOUTS[tensor.layout].format(text, tensor.shape)
    return text + ".requires_grad_()" * tensor.requires_grad


def _element(value: Number, dtype: DType) -> str:
    value = dtype.fit(value)
    if dtype is DType.FP32 and math.isfinite(value):
        # fp32 needs at most nine digits, and most values far fewer than their repr has.
        for digits in range(1, 10):
            short = float(f"{value:.{digits}g}")
            if dtype.fit(short) == value and abs(short) <= dtype.highest:
                return literal(short)
    return literal(value)


def _indented(lines: list[str]) -> list[str]:
    return [INDENT + line for line in lines]
