"""Whether a tiny program gives other results under plain `torch.compile`, without dtfuzz.

A witness is a function's body: statements, then its result, separated by "; ". It may use x and y
(8 by 8), w (the same, with a gradient), i (three row numbers) and mask (8 by 8).
"""

import torch

CASE = """\
import torch
import torch.nn.functional as F


def fn({names}):
    {body}


def make_inputs(device):
    x, y, w = torch.randn(3, 8, 8, generator=torch.Generator().manual_seed(0)).to(device)
    x, y, w, mask = x.clone(), y.clone(), w.clone().requires_grad_(), w > 0
    i = torch.tensor([5, 0, 3], device=device)
    return [{names}]
"""
INPUTS = ("x", "y", "w", "i", "mask")


def case_text(witness):
    """The witness as a case file."""
    *statements, result = witness.split("; ")
    used = compile(witness, "witness", "exec").co_names
    body = "\n    ".join([*statements, f"return {result}"])
    return CASE.format(names=", ".join(name for name in INPUTS if name in used), body=body)


def differs(witness, device="cpu"):
    """Compares results, inputs and gradients, each as it is once the backward pass has run."""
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
    return not all(torch.allclose(*pair, rtol=1e-3, atol=1e-3, equal_nan=True) for pair in pairs)
