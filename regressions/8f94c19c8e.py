"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# lerp(uint8, uint8, 0-d fp32): returns 214.25, not 150.25, at 200, 1, 0.25
# Finding 8f94c19c8e, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0, x1, x2):
    t0 = torch.lerp(x0, x1, x2)
    return t0


def make_inputs(device):
    x0 = torch.full((32,), 200, dtype=torch.uint8, device=device)
    x1 = torch.full((32,), 1, dtype=torch.uint8, device=device)
    x2 = torch.tensor(0.25, dtype=torch.float32, device=device)
    return (x0, x1, x2)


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
    got, want = compiled[0].item(), eager[0].item()
    if not (repr(got) == repr(want) or 150.2495880126953 <= got <= 150.2504119873047):
        print(f"the output [0] is {got}, and may be 150.2495880126953 to 150.2504119873047")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
