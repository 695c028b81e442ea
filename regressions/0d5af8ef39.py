"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# clone, chunk, cat.out, custom_bump_both (fp32) [dynamic]: RuntimeError: Expected !size_bytes_is_heap_allocated_ to be true, but got false. (Could this error message be improved? If so, please report an enhancement request to PyTorch.)
# Finding 0d5af8ef39, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


DYNAMIC = True


@torch.library.custom_op("dtfuzz::bump_both", mutates_args=["x", "y"])
def bump_both(x: torch.Tensor, y: torch.Tensor) -> None:
    x.add_(1)
    y.sub_(2)


def fn(x0):
    t0 = torch.clone(x0)
    t1, t2 = t0.tensor_split(2, 0)
    torch.cat([t2, t1], 0, out=x0)
    bump_both(t1, t0)
    return ()


def make_inputs(device):
    x0 = torch.tensor([1.0, 2.0, 3.0, 4.0], dtype=torch.float32, device=device).reshape(2, 2).repeat_interleave(2, -1)[..., ::2]
    return (x0,)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        torch.set_num_threads(1)  # kernels differ with the number of threads
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=DYNAMIC)
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", eager, flush=True)
    compiled = compiled_fn(*inputs)
    print("compiled:", compiled)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
