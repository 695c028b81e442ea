"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# threshold(uint8, -257, 1.0): no error, where eager says value cannot be converted to type uint8_t without overflow
# Finding 59d04ef237, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch.nn.functional as F
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0):
    t0 = F.threshold(x0, -257, 1.0)
    return t0


def make_inputs(device):
    x0 = torch.full((32,), 1, dtype=torch.uint8, device=device)
    return (x0,)


def main(device="cpu"):
    try:
        torch.set_num_threads(1)  # kernels differ with the number of threads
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
