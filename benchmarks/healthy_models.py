"""`dtfuzz.check` on healthy models: none may be a bug, and none may go unjudged.

python benchmarks/healthy_models.py [--device cuda] [--jobs N] [ARCHITECTURE[:MODE] | FEATURE ...]

The architectures of `OTHERS` run only when they are named, or with `--others`. The variable
PRETRAINED names another language model, or its folder on a host that reaches no model hub.
"""

import argparse
import multiprocessing
import os
import sys
from pathlib import Path

import torch
import transformers

import dtfuzz

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.architectures import ARCHITECTURES, OTHERS, build
from benchmarks.campaigns import cpu_seconds
from benchmarks.features import FEATURES
from benchmarks.figures import report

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
    make, _, settings = FEATURES[name]
    torch.manual_seed(0)
    with torch.device(device):
        fn, arguments = make()
    try:
        with torch.set_grad_enabled(name != "frozen"):
            return dtfuzz.check(fn, arguments, **settings)
    finally:
        torch.set_float32_matmul_precision("highest")


def start_worker():
    """Compile in this process, so that the CPU time is counted. A pool's worker can start none."""
    transformers.logging.set_verbosity_error()
    torch._inductor.config.compile_threads = 1


def judge(job):
    name, mode, device = job
    start = cpu_seconds()
    try:
        result = dtfuzz.check(*subject(name, mode, device)) if mode else check_feature(name, device)
    except Exception as error:  # such as a model that cannot be downloaded
        print(f"{name} {mode} could not be built: {error!r:.300}", flush=True)
        return False
    is_right = result.verdict in ("match", "rounding", "undefined")
    about = f"resolution {result.resolution} {' '.join(result.remarks)}" if is_right else result
    print(f"{name} {mode} {cpu_seconds() - start:4.0f} CPU-s  {result.verdict}: {about}")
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
    return report({"models": len(right), "models misjudged": right.count(False)})


if __name__ == "__main__":
    sys.exit(main())
