"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# transpose, matmul, softmax (fp32) [freezing]: eager gives strides (8, 4, 2, 1), compiled (8, 2, 4, 1)
# Finding 5e4cef76d1, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
    import torch._inductor.config
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch._inductor.config.freezing = True


OPTIONS = {'freezing': True}
GRAD_MODE = "no_grad"


def fn(x0):
    t0 = x0.permute(0, 2, 1, 3)
    t1 = x0.permute(0, 2, 1, 3)
    t2 = x0.permute(0, 2, 1, 3)
    t3 = t1.transpose(-2, -1)
    t4 = torch.matmul(t0, t3)
    t5 = t4.softmax(dim=-1)
    t6 = t5 @ t2
    return t6


def make_inputs(device):
    x0 = torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device).repeat(3)[:16].reshape(2, 2, 2, 2)
    return (x0,)


def run(f, inputs):
    outputs = [torch.no_grad()(f)(*inputs)]
    return [s for s, n in zip(outputs[0].stride(), outputs[0].shape) if n > 1]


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
    torch.testing.assert_close(compiled, eager, equal_nan=True)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
