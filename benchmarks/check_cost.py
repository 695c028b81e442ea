"""What a healthy check costs, beside compiling the same bf16 Llama once and calling it.

python benchmarks/check_cost.py [--device cuda] [LAYERS ...]
python benchmarks/check_cost.py --billion    the whole command, on a 1B-parameter Llama on a GPU
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import dtfuzz

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import command, cpu_seconds
from benchmarks.figures import report
from benchmarks.healthy_models import subject

BILLION = """\
import torch
import transformers as hf

sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
config = hf.LlamaConfig(vocab_size=128256, tie_word_embeddings=True, **sizes, **heads)
with torch.device("cuda"), torch.no_grad():
    model = hf.LlamaForCausalLM(config).bfloat16().eval()
    torch.compile(model)(torch.randint(128256, (1, 128)))
"""


def cost(checks, layers, device):
    """With empty caches, after the one-off work of a first compilation."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        torch._inductor.config.compile_threads = 1
        torch.set_num_threads(1)
        torch.compile(lambda x: x.sin() + 1)(torch.ones(64, device=device))
        fn, arguments = subject("llama", "bf16-inference", device, layers)
        start = cpu_seconds()
        if checks:
            result = dtfuzz.check(fn, arguments)
            assert result.verdict in ("match", "rounding"), result
        else:
            torch.compile(fn)(*arguments)
        return cpu_seconds() - start


def billion():
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "llama.py")).write_text(BILLION)
        start = time.monotonic()
        subprocess.run(command("check", script), check=True)
    return time.monotonic() - start


def ratio(layers, device):
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        plain, checked = (pool.apply(cost, (on, layers, device)) for on in (False, True))
    print(f"{layers} layers: compile {plain:.1f} CPU-s, check {checked:.1f} CPU-s", flush=True)
    return checked / plain


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", type=int, default=[2, 20])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--billion", action="store_true")
    options = parser.parse_args()
    if options.billion:
        return report({"seconds": billion()})
    return report(
        {f"times one compilation, {n} layers": ratio(n, options.device) for n in options.layers}
    )


if __name__ == "__main__":
    sys.exit(main())
