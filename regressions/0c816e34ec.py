"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# custom_reverse_into, clone, setitem, add (int64): leaves an input 2, not 0
# Finding 0c816e34ec, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


@torch.library.custom_op("dtfuzz::reverse_into", mutates_args=["out"])
def reverse_into(out: torch.Tensor, x: torch.Tensor) -> None:
    out.zero_()
    out.add_(x.flip(-1))


def fn(x0, x1):
    reverse_into(x0, x1)
    t0 = torch.clone(x0)
    t0[x1] += 2
    t1 = t0 + 1
    return t1


def make_inputs(device):
    x0 = torch.randint(-4, 5, (8,), generator=torch.Generator().manual_seed(220)).to(device, torch.int64)
    x1 = torch.tensor([7, 6, 5, 4, 3, 2, 1, 0], dtype=torch.int64, device=device)
    return (x0, x1)


def run(f, inputs):
    f(*inputs)
    return inputs[0]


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
    got, want = compiled[0].item(), eager[0].item()
    print("x0 after the call [0] is", got, "and may be 0")
    sys.exit(0 if repr(got) == repr(want) or got == 0 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
