"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# to(round(bf16), int64) [emulate-casts]: returns 414, not 412, at 412.0
# Finding a5575f956f, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads
OPTIONS = {'emulate_precision_casts': True}


def fn(x0):
    t0 = torch.round(x0, decimals=1)
    t1 = t0.to(torch.int64)
    return t1


def make_inputs(device):
    x0 = torch.full((32,), 412.0, dtype=torch.bfloat16, device=device)
    return (x0,)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False, options=OPTIONS)
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", repr(eager), flush=True)
    compiled = compiled_fn(*inputs)
    print("compiled:", repr(compiled))
    got, want = compiled[0].item(), eager[0].item()
    if not (repr(got) == repr(want) or got == 412):
        print(f"the output [0] is {got}, and may be 412")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
