"""`dtfuzz.check`: the verdict on one function, in this process."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from dtfuzz.capture.copies import tensors_in
from dtfuzz.checking import compilers
from dtfuzz.checking.checker import Checker
from dtfuzz.checking.filing import Filer
from dtfuzz.checking.result import Activity, CheckResult, Leads, Phase
from dtfuzz.errors import UserError
from dtfuzz.results.target import TargetName
from dtfuzz.targets import registry, settings, taps, watch
from dtfuzz.targets.base import Unit

__all__ = ["CheckResult", "check"]
_REDUCING_SECONDS = 300


def check(
    fn: Callable[..., Any],
    inputs: Sequence[Any] | torch.Tensor,
    target: str | None = None,
    *,
    dynamic: bool | None = False,
    options: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> CheckResult:
    """Compile `fn`, call it on `inputs`, and judge it against eager.

    `target` is `[BACKEND:]DEVICE[:INDEX]`, by default Inductor on the inputs' device. `options`
    are Inductor settings. The inputs and a module's state are left as they were, but Dynamo's
    caches are reset. Raises ValueError for a target, option or input that cannot be used.

    With `out`, a bug is reduced in other processes, which gives it a workaround and a reproducer in
    that folder.
    """
    if not callable(fn) or not isinstance(inputs, torch.Tensor | tuple | list):
        raise TypeError("check takes a function, and a tuple of its arguments")
    args = (inputs,) if isinstance(inputs, torch.Tensor) else tuple(inputs)
    tensors = tensors_in(args)
    home = next((str(tensor.device) for tensor in tensors if not tensor.is_cpu), "cpu")
    try:
        resolved = registry.resolve(TargetName.parse(target or home), patches_compiler=False)
        settings.checked_options((options or {}).items())
        filer = None if out is None else Filer(None, _REDUCING_SECONDS, Path(out))
    except UserError as error:
        raise ValueError(str(error).replace("--inductor", "options", 1)) from None
    if tensors and torch.device(home).type != torch.device(resolved.device).type:
        raise ValueError(f"the inputs are on {home}, but {resolved.name} runs on {resolved.device}")
    leads: list[Leads] = []
    checker = Checker(lambda m: leads.append(m) if isinstance(m, Leads) else None, bool(filer))
    checker.begin(Activity(Phase.FILE, str(resolved.name)))
    compiler = compilers.for_target(resolved, Unit(fn, [], bool(dynamic), options or {}), dynamic)
    torch.compiler.reset()  # or earlier checks of `fn` would count towards its recompile limit
    with watch.watching(checker.watch), taps.tapping():
        result = checker.judge(fn, (args, {}), compiler, incoming=(False, True))
    if not (filer and leads):
        return result
    # A new process would import the caller's main module, and so run an unguarded script again.
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        return filer.file(result, leads[-1])
    except UserError as error:
        raise ValueError(str(error).replace("--out", "folder", 1)) from None
    finally:
        sys.modules["__main__"] = main
        filer.close()
