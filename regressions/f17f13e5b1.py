"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# threshold(int64, -2.5, 2): -2, not 2, at -2, -2.5, 2
# Finding f17f13e5b1, on cpu with torch 2.16.0+cu132.
# Same cause as pytorch/pytorch#118642

import multiprocessing
import sys

try:
    import torch
    import torch.nn.functional as F
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0):
    t0 = F.threshold(x0, -2.5, 2)
    return t0


def make_inputs(device):
    x0 = torch.full((32,), -2, dtype=torch.int64, device=device)
    return (x0,)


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
    got, want = compiled[0].item(), eager[0].item()
    print("the output [0] is", got, "and may be 2")
    sys.exit(0 if repr(got) == repr(want) or got == 2 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
