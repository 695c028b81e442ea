"""`dtfuzz.check` on healthy models: none may be a bug, and none may go unjudged.

python benchmarks/healthy_models.py [--device cuda] [--jobs N] [ARCHITECTURE[:MODE] | FEATURE ...]

The architectures of `OTHERS` run only when they are named, or with `--others`. The variable
PRETRAINED names another language model, or its folder on a host that reaches no model hub.
"""

import argparse
import multiprocessing
import os
import sys
from unittest.mock import patch

import torch
import transformers
from architectures import ARCHITECTURES, OTHERS, build
from features import FEATURES
from torch._inductor.async_compile import AsyncCompile

import dtfuzz
from dtfuzz.checking import comparison
from dtfuzz.targets import cpp_batch

MODES = ("bf16-inference", "fp16-inference", "bf16-training", "fp16-training")
PRETRAINED = os.environ.get("PRETRAINED", "distilbert/distilgpt2")


def subject(name, mode, device, layers=2):
    """fp16 is autocast over fp32 weights. Its optimizer has made a step already; bf16's has not."""
    autocasts = mode.startswith("fp16")
    dtype = torch.float32 if autocasts else torch.bfloat16
    if name == "pretrained":
        model = transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED).to(device, dtype)
        words = transformers.AutoTokenizer.from_pretrained(PRETRAINED)
        text = "A compiler may keep a value in more bits than eager does, and so round it less."
        inputs = {"input_ids": words(text, return_tensors="pt").input_ids.to(device)}
    else:
        model, inputs = build(name, layers, device, dtype)
    model.train(mode.endswith("training"))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    def infer(inputs):
        with torch.no_grad(), torch.autocast(device, torch.float16, enabled=autocasts):
            return model(**inputs)["logits"]

    def step(inputs):
        with torch.autocast(device, torch.float16, enabled=autocasts):
            loss = model(**inputs)["loss"]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    if model.training and autocasts:
        step(inputs)
    return step if model.training else infer, (inputs,)


def check_feature(name, device):
    """At depth, as it would be inside a model."""
    make, _, settings = FEATURES[name]
    torch.manual_seed(0)
    with torch.device(device):
        fn, arguments = make()
    try:
        with patch.object(comparison, "SHORT_CALLS", -1), torch.set_grad_enabled(name != "frozen"):
            return dtfuzz.check(fn, arguments, **settings)
    finally:
        torch.set_float32_matmul_precision("highest")


def start_worker():
    """To save time, a graph's C++ kernels are built in one call, and Triton's are not tuned."""
    transformers.logging.set_verbosity_error()
    torch._inductor.config.compile_threads = 1
    torch._inductor.config.triton.autotune_pointwise = False
    waiting, build_alone = [], AsyncCompile.cpp_pybinding

    def build_later(compiler, *source):
        if not cpp_batch.can_batch(*source):
            return build_alone(compiler, *source)
        waiting.append(cpp_batch.Kernel(*source))
        return waiting[-1]

    def wait(compiler, scope, wait_for_others=AsyncCompile.wait):
        cpp_batch.build([waiting.pop() for _ in range(len(waiting))])
        wait_for_others(compiler, scope)

    AsyncCompile.cpp_pybinding, AsyncCompile.wait = build_later, wait


def judge(job):
    name, mode, device = job
    start = sum(os.times()[:4])
    try:
        result = dtfuzz.check(*subject(name, mode, device)) if mode else check_feature(name, device)
    except Exception as error:  # such as a model that cannot be downloaded
        print(f"{name} {mode} could not be built: {error!r:.300}", flush=True)
        return False
    is_right = result.verdict in ("match", "rounding")
    about = f"resolution {result.resolution} {' '.join(result.remarks)}" if is_right else result
    print(f"{name} {mode} {sum(os.times()[:4]) - start:4.0f} CPU-s  {result.verdict}: {about}")
    sys.stdout.flush()
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=[*ARCHITECTURES, *FEATURES, "pretrained:bf16-inference"]
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--others", action="store_true")
    options = parser.parse_args()
    options.names += OTHERS if options.others else ()
    jobs = []
    for name, _, part in (name.partition(":") for name in options.names):
        if name not in FEATURES:
            jobs += [(name, mode, options.device) for mode in MODES if part in mode]
        elif FEATURES[name][1] in (None, options.device):
            jobs.append((name, "", options.device))
    with multiprocessing.get_context("spawn").Pool(options.jobs, start_worker) as pool:
        right = list(pool.imap_unordered(judge, jobs))
    print(f"{sum(right)} of {len(right)} healthy models were judged to be so")
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
