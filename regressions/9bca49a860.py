"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# reciprocal(var_all(fp16)) backward [emulate-casts]: scalar rounded to fp16
# Finding 9bca49a860, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


OPTIONS = {'emulate_precision_casts': True}
INCOMING_GRAD = "random"


def fn(x0):
    t0 = torch.var(x0)
    t1 = torch.reciprocal(t0)
    return t1


def make_inputs(device):
    x0 = torch.tensor([12.40625, 10.2421875, 6.1796875, 22.078125, 7.61328125, 8.1953125, 3.412109375, 33.3125], dtype=torch.float16, device=device).requires_grad_()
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
        compiled_fn = torch.compile(fn, dynamic=False, options=OPTIONS)
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", eager, flush=True)
    compiled = run(compiled_fn, inputs)
    print("compiled:", compiled)
    got, want = compiled[7].item() + 0.0, eager[7].item() + 0.0
    print("the gradient of x0 [7] is", got, "and may be -0.00091552734375 to -0.0009140968322753906")
    sys.exit(0 if repr(got) == repr(want) or -0.00091552734375 <= got <= -0.0009140968322753906 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
