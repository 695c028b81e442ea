"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# setitem(fp32, slice(fp32)); add_(fp32, fp32): leaves an input 2.0, not 1.0, at 1.0, 1.0
# Finding 824562976a, on cpu with torch 2.13.0+cpu.
# Same cause as pytorch/pytorch#198131

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1, x2):
    t0 = x0[..., 0::1]
    t1 = x1.__setitem__(slice(None), t0) or x1
    t2 = x0.add_(x2)
    return t2


def make_inputs(device):
    x0 = torch.full((32,), 1.0, dtype=torch.float32, device=device)
    x1 = torch.full((32,), 1.0, dtype=torch.float32, device=device)
    x2 = torch.full((32,), 1.0, dtype=torch.float32, device=device)
    return (x0, x1, x2)


def run(f, inputs):
    f(*inputs)
    return inputs[1]


def main(device="cpu"):
    try:
        eager = run(fn, make_inputs(device))
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", eager, flush=True)
    compiled = run(compiled_fn, inputs)
    print("compiled:", compiled)
    got, want = compiled[0].item(), eager[0].item()
    print("x1 after the call [0] is", got, "and may be 1.0")
    sys.exit(0 if repr(got) == repr(want) or got == 1.0 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
