"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# multi_margin_loss(fp32, int64, 1.5): nan, not 0.0
# Finding e65a91859e, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch.nn.functional as F
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1):
    t0 = F.multi_margin_loss(x0, x1, margin=1.5, reduction='none')
    return t0


def make_inputs(device):
    x0 = torch.tensor([torch.nan, 0.15203837], dtype=torch.float32, device=device).reshape(1, 2)
    x1 = torch.full((1,), 1, dtype=torch.int64, device=device)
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
    got, want = compiled[0].item(), eager[0].item()
    print("the output [0] is", got, "and may be -1.236003072335734e-06 to 1.236003072335734e-06")
    sys.exit(0 if repr(got) == repr(want) or -1.236003072335734e-06 <= got <= 1.236003072335734e-06 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
