"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# avg_pool2d(fp32) backward: gives a gradient of 0.25, not 1.0, at 1.0
# Finding d308c462f4, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch.nn.functional as F
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0):
    t0 = F.avg_pool2d(x0, 2, padding=0, ceil_mode=True)
    return t0


def make_inputs(device):
    x0 = torch.full((1, 1, 1), 1.0, dtype=torch.float32, device=device).requires_grad_()
    return (x0,)


def run(f, inputs):
    outputs = [f(*inputs)]
    outs = [o for o in outputs if o.requires_grad]
    incoming = [torch.ones((), dtype=o.dtype, device=o.device).expand(o.shape) for o in outs]
    return torch.autograd.grad(outs, [inputs[0]], incoming, materialize_grads=True)[0]


def main(device="cpu"):
    try:
        eager = run(fn, make_inputs(device))
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", repr(eager), flush=True)
    compiled = run(compiled_fn, inputs)
    print("compiled:", repr(compiled))
    got, want = compiled[0, 0, 0].item() + 0.0, eager[0, 0, 0].item() + 0.0
    if not (repr(got) == repr(want) or 0.9999974966049194 <= got <= 1.0000025033950806):
        print(f"the gradient of x0 [0, 0, 0] is {got}, and may be 0.9999974966049194 to 1.0000025033950806")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
