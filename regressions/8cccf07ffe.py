"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# clone, foreach_copy_ (fp32) backward: RuntimeError: derivative for _foreach_copy_ is not implemented
# Finding 8cccf07ffe, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


def fn(x0, x1, x2):
    t0 = torch.clone(x2)
    torch._foreach_copy_([x0, t0], [x1, x2])
    return ()


def make_inputs(device):
    x0 = torch.tensor([1.0, 2.0], dtype=torch.float32, device=device)
    x1 = torch.tensor([1.0, 2.0], dtype=torch.float32, device=device)
    x2 = torch.tensor([1.0, 2.0], dtype=torch.float32, device=device).requires_grad_()
    return (x0, x1, x2)


def run(f, inputs):
    outputs = f(*inputs)
    outs = [o for o in outputs if o.requires_grad]
    incoming = [torch.ones((), dtype=o.dtype, device=o.device).expand(o.shape) for o in outs]
    grads = torch.autograd.grad(outs, [inputs[2]], incoming, materialize_grads=True) if outs else ()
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
