"""Compile each Triton kernel for one launch configuration, where Inductor would time several."""

from __future__ import annotations

import contextlib
import math
import os
import warnings
import zlib
from collections.abc import Sequence
from typing import Any

import torch._inductor.config
from torch._inductor.runtime import triton_heuristics

from dtfuzz.program.graph import LAUNCHES, Setting
from dtfuzz.targets.hooks import around

ANY_CANDIDATE_EVERY = 4  # kernels; wide blocks are slower to compile, and have bugs of their own


def untuned(launches: list[Setting]) -> contextlib.AbstractContextManager[None]:
    """Add to `launches` the settings under which any process makes the same choices.

    It leaves alone a campaign that asks for autotuning, and a kernel's only configuration.
    """
    if not hasattr(triton_heuristics, "cached_autotune"):
        message = "this torch has no cached_autotune, so Triton kernels are tuned, more slowly"
        warnings.warn(message, stacklevel=1)
        return contextlib.nullcontext()

    def with_one(tune: Any, size_hints: Any, configs: Any, *args: Any, **kwargs: Any) -> Any:
        config = torch._inductor.config
        if len(configs) < 2 or config.max_autotune or config.max_autotune_pointwise:
            return tune(size_hints, configs, *args, **kwargs)
        # The file is named by a hash of the kernel.
        chosen = choose(configs, os.path.basename(kwargs.get("filename") or ""))
        decorate = tune(size_hints, [chosen], *args, **kwargs)

        def noting(kernel: Any) -> Any:
            key = triton_heuristics.generate_lookup_hash_from_source_code(
                str(size_hints), kernel.src
            )
            fields = chosen.kwargs | {
                "num_warps": chosen.num_warps,
                "num_stages": chosen.num_stages,
            }
            launches.extend((f"{LAUNCHES}.{key}.{name}", value) for name, value in fields.items())
            return decorate(kernel)

        return noting

    return around((triton_heuristics, "cached_autotune", with_one))


def choose(candidates: Sequence[Any], kernel: str) -> Any:
    """The same for the same kernel, so that a failure shows again when it is reduced."""
    draw, lot = divmod(zlib.crc32(kernel.encode()), ANY_CANDIDATE_EVERY)
    return min(candidates, key=_elements_per_warp) if lot else candidates[draw % len(candidates)]


def _elements_per_warp(candidate: Any) -> float:
    """Triton unrolls a kernel once for each element that a thread handles."""
    blocks = (size for name, size in candidate.kwargs.items() if name.endswith("BLOCK"))
    return float(math.prod(blocks) / candidate.num_warps)
