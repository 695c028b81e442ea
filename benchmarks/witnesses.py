"""Whether a tiny program gives other results under plain `torch.compile`, without dtfuzz.

A witness is a function's body: statements, then its result, separated by "; ". It may use the
tensors of `INPUTS`. Run as a script, this says for each witness that it is given whether it does.
"""

import json
import sys

CASE = """\
import torch
import torch.nn.functional as F


def fn({names}):
    {body}


def make_inputs(device):
    noise = torch.randn(3, 8, 8, generator=torch.Generator().manual_seed(0)).to(device)
    return [{values}]
"""
INPUTS = {
    "x": "noise[0].clone()",
    "y": "noise[1].clone()",
    "w": "noise[2].clone().requires_grad_()",
    "mask": "noise[2] > 0",
    "rows": "noise[2].argsort(0)",
    "i": "torch.tensor([5, 0, 3], device=device)",
    "unsigned": "torch.tensor([150, 7, 90], dtype=torch.uint8, device=device)",
    "signed": "torch.tensor([-128, 7, 90], dtype=torch.int8, device=device)",
}


def case_text(witness):
    """The witness as a case file."""
    *statements, result = witness.split("; ")
    names = [name for name in INPUTS if name in compile(witness, "witness", "exec").co_names]
    body = "\n    ".join([*statements, f"return {result}"])
    return CASE.format(names=", ".join(names), body=body, values=", ".join(map(INPUTS.get, names)))


def differs(witness, device="cpu"):
    """Compares results, inputs and gradients, each as it is once the backward pass has run."""
    import torch

    exec(case_text(witness), case := {})

    def observed(fn):
        results = fn(*(inputs := case["make_inputs"](device)))
        results = [results] if isinstance(results, torch.Tensor) else list(results)
        if learnt := [result for result in results if result.requires_grad]:
            torch.autograd.backward(learnt, [torch.ones_like(result) for result in learnt])
        return [*results, *inputs, *(x.grad for x in inputs if x.grad is not None)]

    torch.compiler.reset()
    with (
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        pairs = zip(observed(case["fn"]), observed(torch.compile(case["fn"])), strict=True)
    return not all(
        a.dtype == b.dtype and torch.allclose(a, b, rtol=1e-3, atol=1e-3, equal_nan=True)
        for a, b in pairs
    )


if __name__ == "__main__":
    print(json.dumps([differs(witness) for witness in sys.argv[1:]]))
