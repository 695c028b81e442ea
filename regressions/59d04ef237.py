"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# masked_fill(bf16, bool, -1e+39): no error, where eager says value cannot be converted to type c10::BFloat16 without overflow
# Finding 59d04ef237, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1):
    t0 = torch.masked_fill(x0, x1, -1e+39)
    return t0


def make_inputs(device):
    x0 = torch.full((32,), 3.0, dtype=torch.bfloat16, device=device)
    x1 = torch.full((32,), True, dtype=torch.bool, device=device)
    return (x0, x1)


def main(device="cpu"):
    try:
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    try:
        eager = fn(*make_inputs(device))
        print("eager:   ", eager)
        sys.exit(0)
    except Exception as error:
        print("eager raises:", repr(error), flush=True)
    try:
        compiled = compiled_fn(*inputs)
    except Exception as error:
        print("compiled raises:", repr(error))
        sys.exit(0)
    print("compiled:", compiled)
    sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
