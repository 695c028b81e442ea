"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# item, index, mul (int64, fp32) [scan,fullgraph]: fails to compile: PendingUnbackedSymbolNotFound: Pending unbacked symbols {u2} not in returned outputs (FakeTensor(..., size=(), dtype=torch.int64), FakeTensor(..., size=(2, u3, 2, 2, 2))) .
# Finding 163349c052, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    from torch._higher_order_ops.scan import scan
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads
FULLGRAPH = True


def fn(x0, x1, x2):
    def body_t0(x0):
        t0 = x0.item()
        t1 = x2[:t0]
        t2 = t1 * x1
        return t2
    t2 = scan(lambda c, x: (c + x, body_t0(c)), x0 * 0, torch.stack([x0, x0]))[1][1]
    return t2


def make_inputs(device):
    x0 = torch.tensor(3, dtype=torch.int64, device=device)
    x1 = torch.tensor(-0.75, dtype=torch.float32, device=device)
    x2 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(3)[:16].reshape(2, 2, 2, 2)
    return (x0, x1, x2)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False, fullgraph=True)
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", repr(eager), flush=True)
    compiled = compiled_fn(*inputs)
    print("compiled:", repr(compiled))


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
