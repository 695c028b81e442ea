"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# rsub, neg, softmax (bf16, fp32): nan, not 1.0
# Finding 7704c6bd7c, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1):
    t0 = torch.rsub(x0, x1)
    t1 = torch.neg(t0)
    t2 = torch.softmax(t1, 0)
    return t2, t0


def make_inputs(device):
    x0 = torch.tensor([-0.2109375, 8257536.0, 0.0096435546875, 0.0006256103515625], dtype=torch.bfloat16, device=device)
    x1 = torch.tensor(-2195456.0, dtype=torch.float32, device=device)
    return (x0, x1)


def run(f, inputs):
    return f(*inputs)[0]


def main(device="cpu"):
    try:
        eager = run(fn, make_inputs(device))
        torch.set_num_threads(1)  # kernels differ with the number of threads
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", eager, flush=True)
    compiled = run(compiled_fn, inputs)
    print("compiled:", compiled)
    got, want = compiled[1].item(), eager[1].item()
    print("output 0 [1] is", got, "and may be 0.9921875 to 1.0")
    sys.exit(0 if repr(got) == repr(want) or 0.9921875 <= got <= 1.0 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
