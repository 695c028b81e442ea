"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# bmm(int8, int8): eager gives int8, compiled int64
# Finding 411c0528cd, on cpu with torch 2.13.0+cpu.
# Same cause as pytorch/pytorch#191308

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1):
    t0 = torch.bmm(x0, x1)
    return t0


def make_inputs(device):
    x0 = torch.full((1, 1, 2), 1, dtype=torch.int8, device=device)
    x1 = torch.full((1, 2, 2), 1, dtype=torch.int8, device=device)
    return (x0, x1)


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
    print("dtype:", eager.dtype, "in eager,", compiled.dtype, "compiled")
    sys.exit(0 if compiled.dtype == eager.dtype else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
