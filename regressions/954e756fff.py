"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# conv2d, add, index (fp32, int64) [dynamo.capture_scalar_outputs]: returns 1.9375, not 0.0625
# Finding 954e756fff, on cpu with torch 2.13.0+cpu.

import multiprocessing
import sys

try:
    import torch
    import torch.nn.functional as F
    import torch._dynamo.config
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads
torch._dynamo.config.capture_scalar_outputs = True


def fn(x0, x1, x2, x3):
    t0 = F.conv2d(x0, x1, x2, padding=(1, 1), groups=2)
    t1 = t0 + 1
    t2 = t1[:x3]
    return t2


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(4)[:24].reshape(3, 2, 2, 2)
    x1 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(2)[:12].reshape(2, 1, 3, 2)
    x2 = torch.tensor([-0.75, -0.5], dtype=torch.float32, device=device)
    x3 = torch.tensor(3, dtype=torch.int64, device=device)
    return (x0, x1, x2, x3)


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
    got, want = compiled[2, 1, 1, 0].item(), eager[2, 1, 1, 0].item()
    if not (repr(got) == repr(want) or 0.06242657946741581 <= got <= 0.06257342053258419):
        print(f"the output [2, 1, 1, 0] is {got}, and may be 0.06242657946741581 to 0.06257342053258419")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
