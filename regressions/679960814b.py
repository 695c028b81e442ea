"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# pad, conv2d (fp32) backward: AssertionError: expected size 2==2, stride 1==4 at dim=1; expected size 2==2, stride 4==2 at dim=2; expected size 2==2, stride 2==1 at dim=3
# Finding 679960814b, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch.nn.functional as F
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


INCOMING_GRAD = "random"


def fn(x0):
    t0 = F.pad(x0, (4, 0, 4, 0), mode='replicate')
    t1 = F.conv2d(t0, x0, None)
    return t1


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(3)[:16].reshape(2, 2, 2, 2).requires_grad_()
    return (x0,)


def run(f, inputs):
    outputs = [f(*inputs)]
    outs = [o for o in outputs if o.requires_grad]
    incoming = [torch.randn(o.shape, generator=torch.Generator().manual_seed(0)).to(o.device, o.dtype) for o in outs]
    grads = torch.autograd.grad(outs, [inputs[0]], incoming, materialize_grads=True) if outs else ()
    return [*outputs, *grads]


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


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
