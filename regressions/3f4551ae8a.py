"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# isin(fp32, fp32): False, not True
# Finding 3f4551ae8a, on cpu with torch 2.16.0+cu132.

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
    x0 = torch.tensor([4.0, 3.0, -0.5, -1.6, 3.0, 0.37, 3.0, 3.0, 3.0, 2.5, 3.0, -6.2, -4.3, 3.0, 6.0, 3.0, 1.8, 1.5], dtype=torch.float32, device=device).reshape(2, 9)
    x1 = torch.tensor([3.0, 3.0, 3.0, 3.0, 0.56, torch.nan, torch.nan, 0.5, -1.0, 3.0, torch.nan, 1.0, -0.74, 2.0, 2.0, 6.0, 1.0, torch.nan], dtype=torch.float32, device=device).reshape(2, 9)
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
    got, want = compiled[1, 5].item(), eager[1, 5].item()
    print("the output [1, 5] is", got, "and may be True")
    sys.exit(0 if repr(got) == repr(want) or got == True else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
