"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# div_trunc_(fp32, fp32); ones_like(): AssertionError: wrong number of dimensions3 for op: input
# Finding 278bf8eefa, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1, x2):
    t0 = x0.div_(x1, rounding_mode='trunc')
    t1 = torch.ones_like(x2)
    return t1


def make_inputs(device):
    x0 = torch.full((1, 1, 2), 1.0, dtype=torch.float32, device=device)
    x1 = torch.full((1, 1, 1), 1.0, dtype=torch.float32, device=device)
    x2 = x0.view_as(x0)
    return (x0, x1, x2)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", eager, flush=True)
    compiled = compiled_fn(*inputs)
    print("compiled:", compiled)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
