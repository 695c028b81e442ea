"""Written by dtfuzz. It needs only torch.

Exits 0 if the bug is gone, 1 if it is there, and 125 if it cannot run here.
"""

# copy_(movedim(fp32), clone(fp32)): returns 72.0, not 8.0
# Finding 2c82f452a4, on cpu with torch 2.16.0+cu132.

import multiprocessing
import sys

try:
    import torch
except Exception as error:
    print("cannot run here:", repr(error))
    sys.exit(125)


torch.set_num_threads(1)  # kernels differ with the number of threads


def fn(x0):
    t0 = torch.clone(x0)
    t1 = torch.movedim(x0, 1, 0)
    t2 = t1.copy_(t0)
    return x0


def make_inputs(device):
    x0 = torch.tensor([3.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0, 17.0, 18.0, 19.0, 20.0, 21.0, 22.0, 23.0, 24.0, 25.0, 26.0, 27.0, 28.0, 29.0, 30.0, 31.0, 32.0, 33.0, 34.0, 35.0, 36.0, 37.0, 38.0, 39.0, 40.0, 41.0, 42.0, 43.0, 44.0, 45.0, 46.0, 47.0, 48.0, 49.0, 50.0, 51.0, 52.0, 53.0, 54.0, 55.0, 56.0, 57.0, 58.0, 59.0, 60.0, 61.0, 62.0, 63.0, 64.0, 65.0, 66.0, 67.0, 68.0, 69.0, 70.0, 71.0, 72.0, 73.0, 74.0, 75.0, 76.0, 77.0, 78.0, 79.0, 80.0], dtype=torch.float32, device=device).reshape(9, 9)
    return (x0,)


def main(device="cpu"):
    try:
        eager = fn(*make_inputs(device))
        inputs = make_inputs(device)
        compiled_fn = torch.compile(fn, dynamic=False)
        torch.compile(lambda x: x.cos())(torch.ones(2, device=device))  # a test run
    except Exception as error:
        print("cannot run here:", repr(error))
        sys.exit(125)
    print("eager:   ", repr(eager), flush=True)
    compiled = compiled_fn(*inputs)
    print("compiled:", repr(compiled))
    got, want = compiled[8, 0].item(), eager[8, 0].item()
    if not (repr(got) == repr(want) or got == 8.0):
        print(f"the output [8, 0] is {got}, and may be 8.0")
        sys.exit(1)


if __name__ == "__main__":
    child = multiprocessing.Process(target=main)  # so that a crash or a hang exits 1 too
    child.start()
    child.join(300)
    child.kill()
    sys.exit(child.exitcode if child.exitcode in (0, 125) else 1)
