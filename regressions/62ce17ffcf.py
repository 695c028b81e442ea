"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# add_, mul (fp32) backward [functorch.activation_memory_budget]: 2.42734, not -0.0114834
# Finding 62ce17ffcf, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch._functorch.config
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch._functorch.config.activation_memory_budget = 0.0


INCOMING_GRAD = "random"


def fn(x0, x1):
    x0.add_(1)
    t0 = x1 * x0
    return t0


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(74)[:512].reshape(16, 32)
    x1 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(5)[:32].requires_grad_()
    return (x0, x1)


def run(f, inputs):
    outputs = [f(*inputs)]
    outs = [o for o in outputs if o.requires_grad]
    incoming = [torch.randn(o.shape, generator=torch.Generator().manual_seed(0)).to(o.device, o.dtype) for o in outs]
    return torch.autograd.grad(outs, [inputs[1]], incoming, materialize_grads=True)[0]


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
    got, want = compiled[19].item() + 0.0, eager[19].item() + 0.0
    print("the gradient of x1 [19] is", got, "and may be -0.011561425112134096 to -0.011405905911985535")
    sys.exit(0 if repr(got) == repr(want) or -0.011561425112134096 <= got <= -0.011405905911985535 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
