"""A generated kernel as its statements, without names, sizes, addresses or loop scaffolding."""

from __future__ import annotations

import re
from dataclasses import dataclass

from dtfuzz.kernels import helion

LOAD, STORE, CONSTANT, CAST, INDEX = "load", "store", "constant", "cast", "index"
_TYPES = {
    "bf16": "at::BFloat16 c10::BFloat16 tl.bfloat16 bfloat16 bfloat",
    "fp16": "at::Half c10::Half tl.float16 half",
    "fp32": "tl.float32 float",
    "fp64": "tl.float64 double",
    "int64": "tl.int64 int64_t long i64",
    "int32": "tl.int32 int32_t int i32",
    "int16": "tl.int16 int16_t short i16",
    "int8": "tl.int8 int8_t char i8",
    "uint8": "tl.uint8 uint8_t uchar u8",
    "bool": "tl.int1 i1 u1",
}
_TYPE_OF = {word: name for name, words in _TYPES.items() for word in (name, *words.split())}
_TYPE = re.compile(r"(?<![\w.:])(" + "|".join(map(re.escape, _TYPE_OF)) + r")\b(?!\(['\"])")
_VALUE = re.compile(r"\b_?(?:masked_)?tmp\w*|\bwelford_helper\w*|\b(?:scalar_)?cascade_helper\w*")
_POSITION = re.compile(r"\b(?:[xyzr]\d+(?:_\w+)?|ks\d+|[xyr](?:0_)?(?:index|numel|offset|base))\b")
_POINTER = r"(?:in_out_ptr|in_ptr|out_ptr|local_buffer_data_)\d+"
_NUMBER = re.compile(r"(?<![\w.])-?\d+(\.\d*)?(e[-+]?\d+)?(?:LL|L|f)?\b(?!\.)")
_ASSIGNMENT = re.compile(
    rf"^(?:[\w:<>,. ]+? )?((?:{_VALUE.pattern}|{_POINTER})(?:\[.*?\])?(?:, \w+)*,?)"
    r" ([-+*&|]?)= (.+)$"
)
_CALL = re.compile(r"^(?:return |.*\.store\(|tl\.(?:store|atomic_\w+|device_assert)|atomic_add)")
_NOISE = (
    (re.compile(r"\b(?:at::vec|at|c10::metal|c10|std|metal|precise)::(?!BFloat16|Half)"), ""),
    (re.compile(r"\.template |\bdecltype\(\w+\)"), "."),
    (re.compile(r", ?\d+(?=[,>])(?=[\w:, ]*>)"), ""),  # how many registers a vector takes
    (re.compile(r"VectorizedN"), "Vectorized"),
    (re.compile(r"\[(?:[XYR]\w*BLOCK|1|None|:)(?:, ?(?:\w*BLOCK|1|None|:))*\](?:, )?"), ""),
    (re.compile(r"\s+"), " "),
)


@dataclass(frozen=True)
class Statement:
    text: str  # with `_` for each value, dtypes by their short names, and literals by class
    primitive: str  # the same without dtypes, or one of the constants above
    dtype: str
    form: str  # "scalar", "vector" or "masked"
    producers: tuple[str, ...]  # the primitives that made its operands


def parse(source: str) -> tuple[Statement, ...]:
    """List a kernel's distinct statements, so a tail loop like the main one adds nothing."""
    if helion.MARK in source:
        source = helion.respelt(source)
    pointers = _pointer_types(source)
    made: dict[str, Statement] = {}
    found: dict[Statement, None] = {}
    masked_until = None  # the indentation that ends a C++ tail block or masked lambda
    for raw in source.splitlines():
        line, indent = raw.strip().rstrip(";"), len(raw) - len(raw.lstrip())
        if masked_until is not None and indent <= masked_until and line != "{":
            masked_until = None
        if masked_until is None and (line.startswith("if(C10_UNLIKELY") or line.endswith("[&]")):
            masked_until = indent
        assignment = _ASSIGNMENT.match(line)
        if assignment and not assignment[3].startswith("[&]"):
            target, expression = assignment[1], f"{assignment[2]}{assignment[3]}"
        elif _CALL.match(line):
            target, expression = "", line
        else:
            continue
        statement = _statement(target, expression, pointers, made, masked_until is not None)
        found[statement] = None
        made.update(dict.fromkeys(_VALUE.findall(target.partition("[")[0]), statement))
    return tuple(found)


def _pointer_types(source: str) -> dict[str, str]:
    declared = [(name, kind) for kind, name in re.findall(rf"([\w:]+) ?\* ?({_POINTER})", source)]
    declared += re.findall(rf"'({_POINTER})': '\*(\w+)'", source)
    return {name: _TYPE_OF.get(kind, kind) for name, kind in declared}


def _statement(
    target: str, expression: str, pointers: dict[str, str], made: dict[str, Statement], masked: bool
) -> Statement:
    operands = [made[name] for name in _VALUE.findall(expression) if name in made]
    pointer = re.search(_POINTER, f"{target} {expression}")
    vector = "at::vec" in expression or any(operand.form == "vector" for operand in operands)
    masked |= bool(pointer) and bool(re.search(r"other=|\bloadu<", expression))
    if pointer:
        dtype = pointers.get(pointer[0], "?")
        writes = pointer[0] in target or not target
        primitive = "atomic" if "atomic" in expression else STORE if writes else LOAD
        text = f"{primitive} {dtype}"
        if widened := re.search(r"\.to\(([\w.]+)\)$|^static_cast<(\w+)>", expression):
            dtype = dtype if writes else _TYPE_OF.get(widened[1] or widened[2], dtype)
    else:
        text = _normalised(expression)
        types = _TYPE.findall(text)
        primitive = _primitive(text, has_operands=bool(operands))
        typed = types and (primitive in (CONSTANT, CAST, INDEX) or not operands)
        dtype = types[0] if typed else operands[-1].dtype if operands else "?"
        if primitive == CAST and operands:
            text = f"{CAST} {operands[0].dtype} to {dtype}"
    form = "masked" if masked else "vector" if vector else "scalar"
    return Statement(text, primitive, dtype, form, tuple(o.primitive for o in operands))


def _normalised(expression: str) -> str:
    # A count of lanes or elements, or the operand of a size argument.
    text = re.sub(r"static_cast<int64_t>\(-?\d+L?\)(?=\)|,)", "#", expression)
    for pattern, replacement in _NOISE:
        text = pattern.sub(replacement, text)
    text = _POSITION.sub("i", _VALUE.sub("_", text))
    text = _TYPE.sub(lambda match: _TYPE_OF[match[1]], text)
    return _NUMBER.sub(_literal_class, text)


def _literal_class(match: re.Match[str]) -> str:
    value = float(match[0].rstrip("Lf"))
    return f"<{value:g}>" if abs(value) in (0, 1) else "<real>" if match[1] or match[2] else "<n>"


def _primitive(text: str, has_operands: bool) -> str:
    erased = _TYPE.sub("T", text)
    if not has_operands:
        return INDEX if re.search(r"\bi\b", erased) else CONSTANT
    if re.fullmatch(r"(?:convert|static_cast)<[T, ]+>\(_\)|\(?_\)?\.to\(T\)", erased):
        return CAST
    return erased
