"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# addmm(int64, int64, int64, 2, 1.5): 5, not 4, at 1, 1, 1, 2, 1.5
# Finding 2e149eb7d9, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1, x2):
    t0 = torch.addmm(x2, x0, x1, beta=2, alpha=1.5)
    return t0


def make_inputs(device):
    x0 = torch.full((1, 2), 1, dtype=torch.int64, device=device)
    x1 = torch.full((2, 1), 1, dtype=torch.int64, device=device)
    x2 = torch.full((1,), 1, dtype=torch.int64, device=device)
    return (x0, x1, x2)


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
    got, want = compiled[0, 0].item(), eager[0, 0].item()
    print("the output [0, 0] is", got, "and may be 4")
    sys.exit(0 if repr(got) == repr(want) or got == 4 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
