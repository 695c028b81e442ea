"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# softmax(div(uint8, 2)): returns 0.0, not 0.999999642
# Finding a2f14835e3, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0):
    t0 = torch.div(x0, 2)
    t1 = torch.softmax(t0, -1)
    return t1


def make_inputs(device):
    x0 = torch.tensor([7, 7, 90, 60], dtype=torch.uint8, device=device).reshape(1, 4)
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
    got, want = compiled[0, 2].item(), eager[0, 2].item()
    if not (repr(got) == repr(want) or 0.9999960660934448 <= got <= 1.0000032186508179):
        print(f"the output [0, 2] is {got}, and may be 0.9999960660934448 to 1.0000032186508179")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
