"""Generate AOTInductor's code for one model at a time, and build many models as one library.

Each model goes through AOTInductor alone, so its wrapper and kernels are the ones that its own
package would hold. Only the runtime around them, which costs most of a build, is shared.
"""

from __future__ import annotations

import copy
import itertools
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch._inductor
from torch._inductor import codecache, config, cpp_builder, cpu_vec_isa
from torch._inductor.exc import CppCompileError
from torch.utils import _pytree as pytree

from dtfuzz.targets import aoti_source
from dtfuzz.targets.aoti_export import Export
from dtfuzz.targets.base import Function

_INCLUDE = Path(torch.__file__).parent / "include"
_INTERFACE_HEADER = _INCLUDE / "torch/csrc/inductor/aoti_runtime/interface.h"
_KERNEL_HEADER = "torch/csrc/inductor/cpp_prefix.h"
# Wrappers only allocate and call, so optimising them would buy nothing. Kernels keep their flags.
_UNOPTIMISED = {"aot_inductor.compile_wrapper_opt_level": "O0"}
_BLAMED = re.compile(r"^(model_\d+)\.cpp:\d+:\d+: +(?:error|required from)", re.MULTILINE)
_numbers = itertools.count()


@dataclass(frozen=True, eq=False)
class Model:
    """Generated code that has not been built."""

    name: str
    kernel_sources: tuple[str, ...]
    wrapper: aoti_source.CppSource
    kernels: aoti_source.CppSource
    extern_calls: str | None  # JSON for the proxy executor, which runs ops that have no C shim
    constants: tuple[torch.Tensor, ...]
    outputs: pytree.TreeSpec
    device_type: str
    options: Mapping[str, Any]
    command: str  # models can share a library if they agree in this


@dataclass(frozen=True)
class Library:
    folder: tempfile.TemporaryDirectory[str]  # removed with the last reference to it
    path: Path
    names: tuple[str, ...]


def has_hooks() -> bool:
    return (
        all(hasattr(codecache, name) for name in ("AotCodeCompiler", "_precompile_header"))
        and hasattr(cpp_builder, "CppTorchDeviceOptions")
        and hasattr(torch._C._aoti, "AOTIModelContainerRunnerCpu")
        and _INTERFACE_HEADER.exists()
    )


def generate(export: Export, options: Mapping[str, Any]) -> Model:
    """Raises what AOTInductor raises, or UnknownLayout."""
    seen: list[tuple[Any, ...]] = []

    def collect(
        graph: Any, wrapper: str, kernels: str, extern_calls: str | None, **details: Any
    ) -> str:
        constants = tuple(map(graph.get_original_value_of_constant, graph.constants))
        device_type = details["device_type"]
        seen.append((wrapper, kernels, extern_calls, constants, device_type, _command(device_type)))
        return "unbuilt.so"

    module: Any = export.program.module(check_guards=False)
    with mock.patch.object(codecache.AotCodeCompiler, "compile", collect), torch.no_grad():
        torch._inductor.aot_compile(module, export.example, options=dict(options))
    if len(seen) != 1:
        raise aoti_source.UnknownLayout(f"one model led to {len(seen)} builds")
    wrapper, kernels, extern_calls, constants, device_type, command = seen[0]
    name = f"model_{next(_numbers)}"
    return Model(
        name,
        aoti_source.kernel_sources(wrapper, kernels),
        *aoti_source.parts(name, wrapper, kernels),
        extern_calls=extern_calls,
        constants=copy.deepcopy(tuple(constant.detach() for constant in constants)),
        outputs=export.program.call_spec.out_spec,
        device_type=device_type,
        options=options,
        command=command,
    )


def build(models: Sequence[Model]) -> dict[Model, Library | Exception]:
    """Each model's library, or the error that it causes when it is built alone."""
    results: dict[Model, Library | Exception] = {}
    commands = dict.fromkeys(model.command for model in models)
    groups = [[model for model in models if model.command == command] for command in commands]
    while groups:
        group = groups.pop()
        try:
            results.update(dict.fromkeys(group, _build(group)))
        except CppCompileError as error:
            if len(group) == 1:
                results[group[0]] = error
            else:
                groups += _split(group, blamed=set(_BLAMED.findall(error.output)))
        except Exception as error:
            results.update(dict.fromkeys(group, error))
    return results


def load(model: Model, library: Library, device: torch.device) -> Function:
    # The runner looks for the proxy executor's JSON beside the library, under the same name.
    alias = library.path.with_stem(model.name)
    if not alias.exists():
        alias.symlink_to(library.path)
    if model.extern_calls:
        alias.with_suffix(".json").write_text(model.extern_calls)
    number = library.names.index(model.name) + 1
    runners: Any = torch._C._aoti
    if model.device_type == "cpu":
        runner = runners.AOTIModelContainerRunnerCpu(str(alias), number)
    else:
        runner_type = getattr(runners, f"AOTIModelContainerRunner{model.device_type.title()}")
        runner = runner_type(str(alias), number, str(device))

    def call(*args: Any) -> Any:
        tensors = [leaf for leaf in pytree.tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        with torch.no_grad():
            return pytree.tree_unflatten(runner.run([*tensors, *model.constants]), model.outputs)

    return call


def _split(group: list[Model], blamed: set[str]) -> list[list[Model]]:
    suspects = [[model] for model in group if model.name in blamed]
    if not suspects:
        return [group[::2], group[1::2]]
    rest = [model for model in group if model.name not in blamed]
    return [*suspects, rest] if rest else suspects


def _flags(device_type: str) -> dict[str, Any]:
    return {"aot_mode": True, "device_type": device_type, "vec_isa": cpu_vec_isa.pick_vec_isa()}


def _command(device_type: str) -> str:
    options = cpp_builder.CppTorchDeviceOptions(**_flags(device_type))
    return repr(cpp_builder.CppBuilder("o", "i", options).get_command_line())


def _build(models: Sequence[Model]) -> Library:
    first, names = models[0], tuple(model.name for model in models)
    folder = tempfile.TemporaryDirectory(prefix="aoti-", dir=codecache.cache_dir())

    def run(name: str, sources: list[str], options: Any) -> str:
        builder = cpp_builder.CppBuilder(name, sources, options, output_dir=folder.name)
        builder.build()
        return builder.get_target_file_path()

    def compile_file(name: str, source: str, header: str, key: str, **flags: Any) -> str:
        path = Path(folder.name, f"{name}.cpp")
        path.write_text(source)
        options = cpp_builder.CppTorchDeviceOptions(compile_only=True, **flags)
        options.precompiled_header = codecache._precompile_header(header, key, **flags)
        return run(name, [str(path)], options)

    with config.patch({**first.options, **_UNOPTIMISED}):
        flags, objects = _flags(first.device_type), []
        kernels = [model.kernels for model in models if model.kernels.includes]
        if kernels:
            source = aoti_source.kernel_file(kernels)
            objects.append(compile_file("kernels", source, _KERNEL_HEADER, first.command, **flags))
        wrappers = [model.wrapper for model in models]
        source = aoti_source.wrapper_file(names, wrappers, _INTERFACE_HEADER.read_text())
        header = f"torch/csrc/inductor/aoti_include/{first.device_type}.h"
        key = f"{first.command} {_UNOPTIMISED}"
        objects.append(compile_file("wrappers", source, header, key, min_optimize=True, **flags))
        path = run("library", objects, cpp_builder.CppTorchDeviceOptions(**flags))
    return Library(folder, Path(path), names)
