"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# isin(int32, fp32): eager is wrong: True, not False
# Finding f6863a014a, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1):
    t0 = torch.isin(x0, x1)
    return t0


def make_inputs(device):
    x0 = torch.tensor([3, 128, 2147483646, 3, 2147483647, 16777217, -257, -1000, 3, 3, 2147483646, 2147483647, 255, 3, 3, 3, -2], dtype=torch.int32, device=device)
    x1 = torch.full((17,), 1.0, dtype=torch.float32, device=device)
    return (x0, x1)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        torch.set_num_threads(1)  # kernels differ with the number of threads
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", eager, flush=True)
    compiled = compiled_fn(*inputs)
    print("compiled:", compiled)
    got = eager[2].item()
    print("the output [2] is", got, "and may be False")
    sys.exit(0 if got == False else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
