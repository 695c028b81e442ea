"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# index, clone, setitem (fp16) [dynamic,second call]: leaves an input 3.0, not 5.0
# Finding 350302d115, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except (ImportError, OSError) as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


DYNAMIC = None
FULLGRAPH = True


def fn(x0, x1):
    t0 = x0[:, 1:]
    t1 = torch.clone(t0)
    x1[:, :-1] = t1
    return ()


def make_inputs(device):
    m0 = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], dtype=torch.float16, device=device).repeat(6)[:37]
    x0 = m0.as_strided((6, 3), (3, 1), 1)
    torch._dynamo.maybe_mark_dynamic(x0, [0])
    x1 = m0.as_strided((6, 3), (3, 1), 18)
    torch._dynamo.maybe_mark_dynamic(x1, [0])
    return (x0, x1)


def make_earlier_calls(device):
    calls = []
    m0 = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], dtype=torch.float16, device=device).repeat(6)[:37]
    x0 = m0.as_strided((6, 3), (3, 1), 1)
    torch._dynamo.maybe_mark_dynamic(x0, [0])
    x1 = m0.as_strided((6, 3), (3, 1), 18)
    torch._dynamo.maybe_mark_dynamic(x1, [0])
    calls.append((x0, x1))
    x0 = torch.randint(-4, 5, (5, 3), generator=torch.Generator().manual_seed(779)).to(device, torch.float16)
    torch._dynamo.maybe_mark_dynamic(x0, [0])
    x1 = torch.randint(-4, 5, (5, 3), generator=torch.Generator().manual_seed(490)).to(device, torch.float16)
    torch._dynamo.maybe_mark_dynamic(x1, [0])
    calls.append((x0, x1))
    return calls


def run(f, inputs):
    f(*inputs)
    return inputs[1]


def main(device="cpu"):
    try:
        eager = run(fn, make_inputs(device))
        torch.set_num_threads(1)  # kernels differ with the number of threads
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=DYNAMIC, fullgraph=True)
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", eager, flush=True)
    for earlier in make_earlier_calls(device):
        run(compiled_fn, earlier)
    compiled = run(compiled_fn, inputs)
    print("compiled:", compiled)
    got, want = compiled[5, 1].item(), eager[5, 1].item()
    print("x1 after the call [5, 1] is", got, "and may be 5.0")
    sys.exit(0 if repr(got) == repr(want) or got == 5.0 else 1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
