"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# sub(to(mul(fp32, 2), int64), amax(to(mul(fp32, 2), int64))): returns -4, not -5
# Finding b453afa371, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0):
    t0 = torch.mul(x0, 2)
    t1 = t0.to(torch.int64)
    t2 = torch.amax(t1, -1, True)
    t3 = torch.sub(t1, t2)
    return t3


def make_inputs(device):
    x0 = torch.tensor([0.25, 1.5, 0.75, 2.5], dtype=torch.float32, device=device).reshape(1, 4)
    return (x0,)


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
    print("compiled:", repr(compiled))
    got, want = compiled[0, 0].item(), eager[0, 0].item()
    if not (repr(got) == repr(want) or got == -5):
        print(f"the output [0, 0] is {got}, and may be -5")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
