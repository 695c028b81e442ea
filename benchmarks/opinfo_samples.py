"""Write the samples of OpInfo's entries, for `blocks` programs.

Of an op that the catalogue has, they are those with options, since it draws only the common ones.
"""

import json
import random
import re
import sys
import warnings
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._pytree import tree_leaves

from dtfuzz.generate.blocks import programs, samples
from dtfuzz.generate.choices import Seeded
from dtfuzz.program.scope import make_scope

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.opinfo_gap import ENTRIES, is_in_catalogue

FEWEST, MOST, TRIED = 4, 12, 120  # samples of each entry
MOST_ELEMENTS, MOST_LISTED = 4096, 64
SCOPE = make_scope(dtypes=["bf16", "fp32", "int64"], modes=["forward"], programs=["blocks"])
# Given one place twice, these may write either value.
STORES = re.compile(r"\bput|unpool")


class Unfit(Exception):
    pass


class Calls(TorchFunctionMode):
    """An entry's `op` is often a wrapper, so this sees what it calls."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.__name__ == "item" or any(map(torch.is_tensor, tree_leaves(result))):
            self.seen.append((func, args, kwargs or {}))
        return result


def encoded(arg, stores):
    match arg:
        case torch.Tensor() if 0 < arg.numel() <= MOST_ELEMENTS and arg.dtype is torch.bfloat16:
            low, high = (round(float(end), 2) for end in arg.detach().aminmax())
            if arg.isfinite().all():
                return {"shape": arg.shape, "from": low, "to": high, "learns": arg.requires_grad}
        case torch.Tensor() if 0 < arg.numel() <= MOST_LISTED:
            values = arg.flatten().tolist()
            if not stores or len(set(values)) == len(values):
                return {"shape": arg.shape, "values": values, "dtype": str(arg.dtype)[6:]}
        case tuple() | list():
            return [encoded(item, stores) for item in arg]
        case slice():
            return {"slice": [arg.start, arg.stop, arg.step]}
        case torch.bfloat16:
            return {"constant": "dtype"}
        case torch.device() | "cpu":
            return {"constant": "device"}
        case torch.dtype() | torch.memory_format() | torch.layout():
            return {"constant": str(arg).removeprefix("torch.")}
        case int() | float() | str() | None:
            return arg
        case _ if arg is ...:
            return {"constant": "..."}
    raise Unfit


def sample_of(info, given):
    with Calls() as calls:
        info.op(given.input, *given.args, **given.kwargs)
    func, args, keywords = calls.seen[-1]
    path = resolve_name(func) or f"torch.{func.__name__}"
    path = path.removeprefix("torch.") if path.startswith("torch.") else f"ops.{path}"
    if info.name.startswith("masked."):  # plain Python, of which the mode sees only the parts
        path, args, keywords = info.name, (given.input, *given.args), given.kwargs
    elif info.name == "rand_like":  # its entry calls `randn_like`
        path = info.name
    stores = STORES.search(info.name)
    keywords = {k: encoded(v, stores) for k, v in keywords.items() if k != "requires_grad"}
    line = json.dumps([info.full_name, path, encoded(args, stores), keywords])
    return samples.OpSample(*json.loads(line))


def usable(info):
    learns = torch.bfloat16 in info.supported_backward_dtypes("cpu") and info.supports_autograd
    inputs = list(info.sample_inputs("cpu", torch.bfloat16, requires_grad=learns))
    left = []
    for given in random.Random(0).sample(inputs, min(TRIED, len(inputs))):
        # An AssertionError says that it needs a GPU.
        with suppress(Unfit, RuntimeError, IndexError, AssertionError):
            left.append(sample_of(info, given))
    found, seen = [], set()
    fewest = 0 if is_in_catalogue(info) else FEWEST
    while left and len(found) < MOST:
        left.remove(sample := max(left, key=lambda sample: len(options(sample) - seen)))
        if options(sample) <= seen and len(found) >= fewest:
            break
        if sample not in found and programs.from_samples(Seeded(0), SCOPE, [sample]):
            found.append(sample)
            seen |= options(sample)
    return found


def options(sample):
    """Its operands that are no tensors, each with its place."""
    operands = (*enumerate(sample.args), *sample.keywords.items())
    return {(place, repr(value)) for place, value in operands if "'shape'" not in repr(value)}


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    kept = [sample for info in ENTRIES for sample in usable(info)]
    lines = (json.dumps(astuple(sample), separators=(",", ":")) + "\n" for sample in kept)
    Path(samples.__file__).with_name(samples.FILE).write_text("".join(lines))
    print(f"{len(kept)} samples of {len({sample.entry for sample in kept})} entries")


if __name__ == "__main__":
    main()
