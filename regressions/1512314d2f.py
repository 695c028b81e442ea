"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# arange, roll, flip, index_fill (fp32) [dynamic]: AttributeError: 'StrictLessThan' object has no attribute 'diff'
# Finding 1512314d2f, on cpu with torch 2.16.0+cu132.
# Same cause as pytorch/pytorch#181115

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


DYNAMIC = True


def fn(x0):
    t0 = torch.arange(x0.size(0), device=x0.device)
    t1 = torch.roll(t0, 1, 0)
    t2 = torch.flip(t1, (0,))
    t3 = torch.index_fill(x0, 0, t2, -2)
    return t3


def make_inputs(device):
    x0 = torch.tensor([-3.0, 8.0], dtype=torch.float32, device=device)
    return (x0,)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        torch.set_num_threads(1)  # kernels differ with the number of threads
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=DYNAMIC)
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
