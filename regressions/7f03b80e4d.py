"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# to(scalar_tensor(int arg, bool), fp32) [dynamic]: 5.0, not 1.0, at 5
# Finding 7f03b80e4d, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


DYNAMIC = True


def fn(x0, s0):
    t0 = torch.scalar_tensor(s0, dtype=torch.bool, device=x0.device)
    t1 = t0.to(torch.float32)
    return t1


def make_inputs(device):
    x0 = torch.full((32,), 3.0, dtype=torch.float32, device=device)
    s0 = 5
    return (x0, s0)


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
    got, want = compiled.item(), eager.item()
    print("the output is", got, "and may be 1.0")
    sys.exit(0 if repr(got) == repr(want) or got == 1.0 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
