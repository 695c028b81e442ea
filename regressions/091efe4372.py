"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# hardtanh(fp32, 2, nan) backward: 1.0, not 0.0, at 3.0, 2, nan
# Finding 091efe4372, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch.nn.functional as F
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0):
    t0 = F.hardtanh(x0, 2, torch.nan)
    return t0


def make_inputs(device):
    x0 = torch.full((32,), 3.0, dtype=torch.float32, device=device).requires_grad_()
    return (x0,)


def run(f, inputs):
    outputs = [f(*inputs)]
    outs = [o for o in outputs if o.requires_grad]
    incoming = [torch.ones((), dtype=o.dtype, device=o.device).expand(o.shape) for o in outs]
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
    got, want = compiled[0].item() + 0.0, eager[0].item() + 0.0
    print("the gradient of x0 [0] is", got, "and may be -0.0 to 0.0")
    sys.exit(0 if repr(got) == repr(want) or got == -0.0 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
