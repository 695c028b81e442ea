"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# div, amax, sub (fp32): returns 0.0, not -5.0
# Finding a1b140dfb9, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0, x1):
    t0 = torch.div(x1, x0)
    t1 = torch.amax(t0, (), True)
    t2 = torch.sub(t0, t1)
    return t2


def make_inputs(device):
    x0 = torch.tensor([0.75, 1.5, 2.25, 0.5, 3.0], dtype=torch.float32, device=device).repeat(2)[:6]
    x1 = torch.tensor([0.75, 1.5, 2.25, 0.5, 3.0], dtype=torch.float32, device=device).repeat(8)[:36].reshape(6, 6)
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
    print("compiled:", repr(compiled))
    got, want = compiled[0, 4].item(), eager[0, 4].item()
    if not (repr(got) == repr(want) or -5.000007152557373 <= got <= -4.999992847442627):
        print(f"the output [0, 4] is {got}, and may be -5.000007152557373 to -4.999992847442627")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
