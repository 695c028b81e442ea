"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# index_add(fp16, int64, fp16, -2.21): inf, not 39680.0
# Finding 91d627ebbb, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1, x2):
    t0 = torch.index_add(x0, 0, x1, x2, alpha=-2.21)
    return t0


def make_inputs(device):
    x0 = torch.tensor([-32768.0, 3.0], dtype=torch.float16, device=device).reshape(2, 1)
    x1 = torch.tensor([1, 0], dtype=torch.int64, device=device)
    x2 = torch.tensor([0.35400390625, -32768.0], dtype=torch.float16, device=device).reshape(2, 1)
    return (x0, x1, x2)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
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
    print("the output [0, 0] is", got, "and may be 38272.0 to 41056.0")
    sys.exit(0 if repr(got) == repr(want) or 38272.0 <= got <= 41056.0 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
