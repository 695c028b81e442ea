"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# log_softmax(einsum(bf16, bf16)): inf, not -3.28833e+09
# Finding 2673a50d6a, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1):
    t0 = torch.einsum('...i,...i->...', x0, x1)
    t1 = torch.log_softmax(t0, 1)
    return t0, t1


def make_inputs(device):
    x0 = torch.tensor([3.0, 3.0, 3.0, -0.00848388671875, 3.0, 3.0, 3.0, 3.0, 3.0, 3.0], dtype=torch.bfloat16, device=device).reshape(1, 5, 2)
    x1 = torch.tensor([0.000850677490234375, 3.0, -0.0004291534423828125, 3.0, -86.0, 0.002593994140625, 1098907648.0, 0.0010986328125, 0.76953125, 3.0], dtype=torch.bfloat16, device=device).reshape(1, 5, 2)
    return (x0, x1)


def run(f, inputs):
    return f(*inputs)[1]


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
    got, want = compiled[0, 0].item(), eager[0, 0].item()
    print("output 1 [0, 0] is", got, "and may be -3338665984.0 to -3238002688.0")
    sys.exit(0 if repr(got) == repr(want) or -3338665984.0 <= got <= -3238002688.0 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
