"""Judge a function against a stand-in for its compiled form."""

import torch

from dtfuzz.capture.observe import Subject
from dtfuzz.oracle.runs import rule, run_sets
from dtfuzz.oracle.tape import Tape
from dtfuzz.targets.dynamo import explain

BF16 = torch.linspace(-3, 3, 97).bfloat16()
FP32 = torch.linspace(0.1, 9, 97)
NAN, INF = torch.nan, torch.inf


def normal(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def judged(fn, compiled, *args, **options):
    def fresh(n):
        torch.manual_seed(0)
        return tuple(a.detach().clone().requires_grad_(a.requires_grad) for a in args)

    subject = Subject(fn, fresh, options.pop("random_incoming_grad", False))
    runs = run_sets(fn, subject, [0]), run_sets(compiled, subject, [0])
    assert runs[0].results or runs[1].results, runs[0].errors
    return rule(subject, *runs, explain, **options).overall


def in_fp32(fn):
    def widened(*args):
        result = fn(*(a.float() for a in args))
        return result.to(args[0].dtype) if result.is_floating_point() else result

    return widened


def in_parts(x, w):
    return sum((a @ b).float() for a, b in zip(x.chunk(8, 1), w.chunk(8), strict=True)).half()


def on_accelerator(monkeypatch):
    monkeypatch.setattr(Tape, "on_accelerator", True)
