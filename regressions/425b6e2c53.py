"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# logit(fp32) backward: inf, not -inf
# Finding 425b6e2c53, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


INCOMING_GRAD = "random"


def fn(x0):
    t0 = torch.logit(x0)
    return t0


def make_inputs(device):
    x0 = torch.tensor([-0.0, 6.1035156e-05, -0.4375, -1000.0, 2.5, 3.0, 0.52734375, 1.5, 3.0, 256.0, -0.66796875, -1000.0, -256.0, 3.0, -2.5, -1.328125, -0.5, -0.0, -1.0, -1000.0, 1.0625, -0.5, 3.0, 1.046875, 1.0, -2048.0, 1.0], dtype=torch.float32, device=device).reshape(3, 3, 3, 1).movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_()
    return (x0,)


def run(f, inputs):
    outputs = [f(*inputs)]
    outs = [o for o in outputs if o.requires_grad]
    incoming = [torch.randn(o.shape, generator=torch.Generator().manual_seed(0)).to(o.device, o.dtype) for o in outs]
    return torch.autograd.grad(outs, [inputs[0]], incoming, materialize_grads=True)[0]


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
    got, want = compiled[0, 0, 0, 0].item() + 0.0, eager[0, 0, 0, 0].item() + 0.0
    print("the gradient of x0 [0, 0, 0, 0] is", got, "and may be -inf")
    sys.exit(0 if repr(got) == repr(want) or got == -torch.inf else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
