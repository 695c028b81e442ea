"""The share of Inductor's patterns and passes that change a graph in a campaign.

The patterns and the batch fusions are counted from torch's registries, a pattern's variants as one.
The other passes have no registry: those count that the compiler ran. By default a blind campaign's
programs are compiled only as far as their last rewrite, so no kernel is built. For a real campaign,
pass it the file that --write-setup makes, and come back with --score-only.
"""

import argparse
import contextlib
import gc
import inspect
import re
import sys
import time
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch
from torch._inductor import compile_fx
from torch._inductor.fx_passes import group_batch_fusion
from torch._inductor.graph import GraphLowering

from dtfuzz.generate.guide import Guide
from dtfuzz.generate.orders import realise
from dtfuzz.generate.request import ProgramRequest, graph_seed
from dtfuzz.inputs import runnable
from dtfuzz.program.scope import make_scope
from dtfuzz.targets import patterns, settings, shortcuts
from dtfuzz.targets.dynamo import failure_from

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.figures import report

# What no program can make fire, by the guard in torch's source. Everything else counts.
NOWHERE = {
    "efficient_conv_bn_eval_graph_transform": "it matches modules, which Dynamo inlines",
    "group_linear": "it needs FBGEMM's kernels",
    "shape_padding_multiplier": "it is the name of a setting, and holds no pattern",
    "remove_profiler_ops|chain_random_ops_ordering": "it computes nothing",
}
CANNOT_FIRE = {
    "cpu": NOWHERE
    | {
        "(add|b)?mm_pattern|b2b_gemm_handler|unfuse_bias_add_to_pointwise": "GPU only",
        "prepare_softmax_pattern|fix_iota_device|move_constructors_to_cuda": "GPU only",
        "bmm_to_mm|decompose_triton_kernel_wrapper_functional": "GPU only",
    },
    "cuda": NOWHERE
    | {
        r"_register_\w+|convolution|linear(_\w+)?|reshape_linear_\w+|mkldnn_\w+": "oneDNN's",
        r"q(cat|conv|linear|maxpool2d|reshape)\w*|dequant_promotion|_int_mm_\w+": "oneDNN's",
        r"woq_int8|int8_woq_fusion_pattern|_sfdp_pattern_(16|2[0-4])": "CPU only",
    },
}


class Stop(BaseException):
    pass


def setup_text(log):
    """A --setup file that notes in `log` which passes run, and which change a graph."""
    return f"\n{inspect.getsource(watch)}\nwatch({str(Path(log).absolute())!r})\n"


def watch(log, replace=setattr):
    import re

    from torch._inductor import pattern_matcher
    from torch._inductor.fx_passes import group_batch_fusion as batching
    from torch.fx.passes.graph_transform_observer import GraphTransformObserver

    from dtfuzz.targets.patterns import fusion_name, name_of

    holders = r"pass_pattern_\d|group_batch_fusion\w*|\w+_custom_\w*pass\w*|\w+_pass"
    noted = set()

    def note(line):
        if line not in noted:
            noted.add(line)
            with open(log, "a") as file:
                print(line, file=file)

    def parts(graph):
        return [part for n in graph.nodes for part in (n, n.target, n.args, n.kwargs)]

    def differ(before, after):
        pairs = zip(before, after, strict=True)
        return len(before) != len(after) or any(a is not b and str(a) != str(b) for a, b in pairs)

    def hook(owner, method, describe):
        sound = getattr(owner, method)

        def watched(*args, **kwargs):
            name, graph = describe(*args)
            if not name or f"fired {name}" in noted:
                return sound(*args, **kwargs)
            before, result = parts(graph), sound(*args, **kwargs)
            note(f"{'fired' if differ(before, parts(graph)) else 'ran'} {name}")
            return result

        replace(owner, method, watched)

    def of_observer(observer, *_):
        return not re.fullmatch(holders, observer.passname) and observer.passname, observer.gm.graph

    def of_fusion(graph, rule):
        return fusion_name(rule), graph

    for kind in ("Lowering", "Graph", "Replacement"):
        entry = getattr(pattern_matcher, f"{kind}PatternEntry")
        hook(entry, "apply", lambda entry, match, graph, node: (name_of(entry), graph))
    for kind in ("gm", "graph"):
        hook(GraphTransformObserver, f"apply_{kind}_pass", of_observer)
    hook(batching, "apply_group_batch_fusion", of_fusion)


def reached(log, device):
    """Print the share that fired, and return their number as a figure."""
    lines = [line.split(" ", 1) for line in Path(log).read_text().splitlines()]
    fired = {name for how, name in lines if how == "fired"}
    known = {name for name, _, _ in patterns.entries()} | {name for _, name in lines}
    known |= {*group_batch_fusion.PRE_GRAD_FUSIONS, *group_batch_fusion.POST_GRAD_FUSIONS}
    barred = re.compile("|".join(CANNOT_FIRE[device]))
    possible = {name for name in known if name in fired or not barred.fullmatch(name)}
    print("missed:", ", ".join(sorted(possible - fired)))
    print(
        f"{len(fired)} of the {len(possible)} passes and patterns that can fire on {device} did: "
        f"{len(fired) / len(possible):.0%} ({len(known)} in all)"
    )
    return {"passes and patterns reached": len(fired)}


def stop(*_, **__):
    raise Stop


def rewrite(program, device):
    """Run the forward and backward graphs of each call through every pass."""

    def inner(graph, inputs, **details):
        with patch.object(GraphLowering, "run", stop), contextlib.suppress(Stop):
            compile_fx.compile_fx_inner(graph, inputs, **details)
        return stop

    def backend(graph, inputs):
        return compile_fx.compile_fx(graph, inputs, inner, program.options or None)

    fn = runnable.load(program, device)
    compiled = torch.compile(fn, backend=backend, dynamic=program.dynamic)
    eager_backward = torch._functorch.config.patch(force_non_lazy_backward_lowering=True)
    calls = runnable.calls(program, device)
    with runnable.grad_mode(program), eager_backward, torch._inductor.config.patch(program.options):
        for args in calls:
            with contextlib.suppress(Stop):
                compiled(*args[: len(program.arguments)])


def draw_and_rewrite(args):
    settings.configure(None)
    watch(args.log)
    scope = replace(make_scope(programs=args.programs), devices=(args.device,))
    guide, errors, count = Guide(scope, None), Counter(), 0
    gc.freeze()
    with shortcuts.taken():
        while count < args.count and time.process_time() < args.seconds:
            program = realise(ProgramRequest(graph_seed(args.seed, count)), scope, guide)
            count += 1
            try:
                rewrite(program, args.device)
            except Exception as error:
                errors[str(failure_from(error))] += 1
            if count % 50 == 0:
                torch.compiler.reset()
    for error, times in errors.most_common():
        print(f"{times} failed to compile: {error}")
    print(f"{count} programs rewritten in {time.process_time():.0f} CPU-s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=3000, help="about 30 minutes of two workers")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--device", default="cpu", choices=CANNOT_FIRE)
    parser.add_argument("--programs", nargs="*", default=(), help="draw only these kinds")
    parser.add_argument("--seconds", type=float, default=1800, help="of CPU time, at most")
    parser.add_argument("--log", type=Path, default=Path("results/reach.txt"))
    parser.add_argument("--write-setup", type=Path, help="for `dtfuzz run --setup`, to fill --log")
    parser.add_argument("--score-only", action="store_true", help="read --log as it is")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if not args.score_only:
        args.log.parent.mkdir(parents=True, exist_ok=True)
        args.log.write_text("")
        if args.write_setup:
            args.write_setup.write_text(setup_text(args.log))
            return False
        draw_and_rewrite(args)
    return report(reached(args.log, args.device))


if __name__ == "__main__":
    sys.exit(main())
