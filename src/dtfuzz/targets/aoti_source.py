"""Take AOTInductor's generated C++ apart, and join the C++ of many models into one library's."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

RUNTIME = files(__package__).joinpath("aoti_runtime.h").read_text()

_END_OF_INTERFACE = '} // extern "C"'
_INCLUDE = re.compile(r"^#include .*\n", re.MULTILINE)
_CPP_KERNEL = re.compile(r'^extern "C"\s+void\s+(\w+)\(.*?^}$', re.MULTILINE | re.DOTALL)
_TRITON_KERNEL = re.compile(r"async_compile\.triton\('\w+', '''\n(.*?)'''", re.DOTALL)
_COUNTS = re.compile(r": AOTInductorModelBase\(\d+,\s*(?P<outputs>\d+),\s*(?P<constants>\d+),")
_RUN = "void AOTInductorModel::run_impl("
# What aoti_runtime.h stands in for, and the input checks, which are off unless asked for.
_SET_UP = re.compile(
    r"^[^\n]*\b(?:AOTInductorModel::(?:AOTInductorModel|_?const_run_impl)|void check_input_\d+)\("
    r".*?^(?:}|\) {})\n|^ *check_input_\d+\(input_handles\);\n",
    re.MULTILINE | re.DOTALL,
)
_INTERFACE_FUNCTION = re.compile(r"\b(AOTInductor\w+)\(")
_MODEL = """\
using namespace torch::aot_inductor;
struct AOTInductorModel : dtfuzz::Model {{
  void run_impl(AtenTensorHandle*, AtenTensorHandle*, DeviceStreamType, AOTIProxyExecutorHandle);
}};
{body}
dtfuzz::Model* create() {{
  auto model = new AOTInductorModel;
  model->kernels_.reset(new AOTInductorModelKernels);
  model->num_outputs = {outputs};
  model->num_constants = {constants};
  return model;
}}
"""


class UnknownLayout(Exception):
    """This torch writes its wrappers in a way that cannot be joined."""


@dataclass(frozen=True)
class CppSource:
    """One model's share of a source file."""

    includes: tuple[str, ...]
    code: str


def kernel_sources(wrapper: str, kernels: str) -> tuple[str, ...]:
    """The model's C++ kernels, and the Triton kernels that its wrapper quotes."""
    return (
        *(match[0] for match in _CPP_KERNEL.finditer(kernels)),
        *map(textwrap.dedent, _TRITON_KERNEL.findall(wrapper)),
    )


def parts(name: str, wrapper: str, kernels: str) -> tuple[CppSource, CppSource]:
    """The model's wrapper and kernels, with every symbol made its own by `name`."""
    interface, found, body = wrapper.partition(_END_OF_INTERFACE)
    counts = _COUNTS.search(body)
    if not (found and counts and _RUN in body):
        raise UnknownLayout("the wrapper has no constructor or no run_impl")
    body = _SET_UP.sub("", body).replace("namespace torch::aot_inductor {", 'extern "C++" {')
    body = _MODEL.format(body=body, **counts.groupdict())
    symbols = _CPP_KERNEL.findall(kernels)
    devices = [line for line in _INCLUDE.findall(interface) if "/aoti_include/" in line]
    return _part(name, "".join(devices) + body, symbols), _part(name, kernels, symbols)


def kernel_file(kernels: Sequence[CppSource]) -> str:
    return _joined(kernels, prelude="")


def wrapper_file(names: Sequence[str], wrappers: Sequence[CppSource], interface_header: str) -> str:
    """A file whose `dtfuzz::create(n)` makes the model of `names[n - 1]`."""
    # The runner refuses a library that lacks any function of the interface.
    declared = _INTERFACE_FUNCTION.findall(re.sub(r"//.*", "", interface_header))
    unused = [name for name in dict.fromkeys(declared) if not re.search(rf"\b{name}\b", RUNTIME)]
    makers = ", ".join(f"{name}::create" for name in names)
    lines = [
        _joined(wrappers, prelude=RUNTIME),
        '#line 1 "library"',
        *(f"DTFUZZ_EXPORT({name}, void) {{ return AOTI_RUNTIME_FAILURE; }}" for name in unused),
        f"static dtfuzz::Model* (*makers[])() = {{{makers}}};",
        "dtfuzz::Model* dtfuzz::create(size_t number) { return makers[number - 1](); }",
    ]
    return "\n".join(lines) + "\n"


def _part(name: str, source: str, symbols: Sequence[str]) -> CppSource:
    # Kernels have C linkage, which no namespace sets apart. Macros keep diagnostics as they were.
    lines = [
        *(f"#define {symbol} {symbol}_{name}" for symbol in symbols),
        f'#line 1 "{name}.cpp"',
        f"namespace {name} {{",
        _INCLUDE.sub("", source),
        "}",
        *(f"#undef {symbol}" for symbol in symbols),
    ]
    return CppSource(tuple(_INCLUDE.findall(source)), "\n".join(lines) + "\n")


def _joined(pieces: Sequence[CppSource], prelude: str) -> str:
    includes = dict.fromkeys(line for piece in pieces for line in piece.includes)
    return "".join([*includes, prelude, *(piece.code for piece in pieces)])
