"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# add(bool, bool, 2): crashes: compiled code spoils the heap
# Finding 2479160f67, on cpu with torch 2.13.0+cpu.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0, x1):
    t0 = torch.add(x0, x1, alpha=2)
    return t0


def make_inputs(device):
    x0 = torch.full((32,), True, dtype=torch.bool, device=device)
    x1 = torch.full((32,), True, dtype=torch.bool, device=device)
    return (x0, x1)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", repr(eager), flush=True)
    compiled = compiled_fn(*inputs)
    for _ in range(100):  # the allocator may notice the damage only later
        compiled_fn(*make_inputs(device))
    print("compiled:", repr(compiled))


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
