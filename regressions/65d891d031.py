"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# sigmoid, add, sigmoid, mul (fp32) backward [pre_grad_fusion_options.batch_sigmoid.min_fuse_set_size]: 1.81297, not -0.22228
# Finding 65d891d031, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


OPTIONS = {'pre_grad_fusion_options': {'batch_sigmoid': {'min_fuse_set_size': 2}}}
INCOMING_GRAD = "random"


def fn(x0, x1, x2):
    t0 = torch.sigmoid(x0)
    t1 = t0 + 1
    t2 = torch.sigmoid(x1)
    t3 = t2 * x2
    return t1, t3


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(46)[:320].reshape(2, 5, 32)
    x1 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(46)[:320].reshape(2, 5, 32).requires_grad_()
    x2 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(46)[:320].reshape(2, 5, 32).requires_grad_()
    return (x0, x1, x2)


def run(f, inputs):
    outputs = f(*inputs)
    outs = [o for o in outputs if o.requires_grad]
    incoming = [torch.randn(o.shape, generator=torch.Generator().manual_seed(0)).to(o.device, o.dtype) for o in outs]
    return torch.autograd.grad(outs, [inputs[1], inputs[2]], incoming, materialize_grads=True)[0]


def main(device="cpu"):
    try:
        eager = run(fn, make_inputs(device))
        torch.set_num_threads(1)  # kernels differ with the number of threads
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False, options=OPTIONS)
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", eager, flush=True)
    compiled = run(compiled_fn, inputs)
    print("compiled:", compiled)
    got, want = compiled[0, 3, 1].item() + 0.0, eager[0, 3, 1].item() + 0.0
    print("the gradient of x1 [0, 3, 1] is", got, "and may be -0.22228289833576298 to -0.22227810370464207")
    sys.exit(0 if repr(got) == repr(want) or -0.22228289833576298 <= got <= -0.22227810370464207 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
