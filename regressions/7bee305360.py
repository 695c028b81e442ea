"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# chunk, add_ (fp32) [dynamic]: 1.0, not 3.0
# Finding 7bee305360, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


DYNAMIC = True


def fn(x0):
    t0, t1 = x0.chunk(2, 0)
    x0.add_(1)
    return t0


def make_inputs(device):
    x0 = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float32, device=device).repeat_interleave(2, -1)[..., ::2]
    return (x0,)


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
    got, want = compiled[1].item(), eager[1].item()
    print("the output [1] is", got, "and may be 3.0")
    sys.exit(0 if repr(got) == repr(want) or got == 3.0 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
