"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# clone, add_ (bf16) [dynamic,second call]: 3.0, not 2.0
# Finding 362a911567, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


DYNAMIC = None


def fn(x0, x1):
    t0 = torch.clone(x0)
    x1.add_(1)
    return t0


def make_inputs(device):
    m0 = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], dtype=torch.bfloat16, device=device).repeat(19)[:129]
    x0 = m0.as_strided((8, 8), (8, 1), 8)
    torch._dynamo.maybe_mark_dynamic(x0, [1])
    x1 = m0.as_strided((8, 8), (8, 1), 64)
    torch._dynamo.maybe_mark_dynamic(x1, [1])
    return (x0, x1)


def make_earlier_calls(device):
    calls = []
    m0 = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], dtype=torch.bfloat16, device=device).repeat(19)[:129]
    x0 = m0.as_strided((8, 8), (8, 1), 8)
    torch._dynamo.maybe_mark_dynamic(x0, [1])
    x1 = m0.as_strided((8, 8), (8, 1), 64)
    torch._dynamo.maybe_mark_dynamic(x1, [1])
    calls.append((x0, x1))
    x0 = torch.randint(-4, 5, (8, 8), generator=torch.Generator().manual_seed(495)).to(device, torch.bfloat16)
    torch._dynamo.maybe_mark_dynamic(x0, [1])
    x1 = torch.randint(-4, 5, (8, 8), generator=torch.Generator().manual_seed(976)).to(device, torch.bfloat16)
    torch._dynamo.maybe_mark_dynamic(x1, [1])
    calls.append((x0, x1))
    return calls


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
    for earlier in make_earlier_calls(device):
        compiled_fn(*earlier)
    compiled = compiled_fn(*inputs)
    print("compiled:", compiled)
    got, want = compiled[7, 0].item(), eager[7, 0].item()
    print("the output [7, 0] is", got, "and may be 2.0")
    sys.exit(0 if repr(got) == repr(want) or got == 2.0 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
