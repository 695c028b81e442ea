"""The share of Inductor's patterns and passes that change a graph in a blind default campaign.

The patterns and the batch fusions are counted from torch's registries, a pattern's variants as one.
The other passes have no registry: those count that the compiler ran. Each graph is compiled only as
far as its last rewrite, so no kernel is built.
"""

import argparse
import contextlib
import gc
import re
import sys
import time
import warnings
from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import torch
from torch._inductor import compile_fx, pattern_matcher
from torch._inductor.fx_passes import group_batch_fusion
from torch._inductor.graph import GraphLowering
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from dtfuzz.generate.guide import Guide
from dtfuzz.generate.order import Order, graph_seed
from dtfuzz.generate.orders import realise
from dtfuzz.inputs import runnable
from dtfuzz.program.scope import make_scope
from dtfuzz.targets import patterns, settings, shortcuts
from dtfuzz.targets.dynamo import failure_from

TARGET = 0.8
# What no program can make fire, by the guard in torch's source. Everything else counts.
NOWHERE = {
    "efficient_conv_bn_eval_graph_transform": "it matches modules, which Dynamo inlines",
    "group_linear": "it needs FBGEMM's kernels",
    "remove_profiler_ops|chain_random_ops_ordering": "it computes nothing",
}
CANNOT_FIRE = {
    "cpu": NOWHERE
    | {
        "(add|b)?mm_pattern|b2b_gemm_handler|unfuse_bias_add_to_pointwise": "GPU only",
        "prepare_softmax_pattern|fix_iota_device|move_constructors_to_cuda": "GPU only",
    },
    "cuda": NOWHERE
    | {
        r"_register_\w+|convolution|linear(_\w+)?|reshape_linear_\w+|mkldnn_\w+": "oneDNN's",
        r"q(cat|conv|linear|maxpool2d|reshape)\w*|dequant_promotion|_int_mm_\w+": "oneDNN's",
        r"woq_int8|int8_woq_fusion_pattern|_sfdp_pattern_(16|2[0-4])": "CPU only",
    },
}
_HOLDS_OTHERS = re.compile(r"pass_pattern_\d|group_batch_fusion\w*|post_grad_custom\w+|\w+_pass")


class Stop(BaseException):
    pass


def form(graph):
    return [(node.name, str(node.target), str(node.args), str(node.kwargs)) for node in graph.nodes]


@contextlib.contextmanager
def counting(fired, ran):
    def watched(function, describe):
        def hook(*args, **kwargs):
            name, graph = describe(*args)
            before = form(graph)
            result = function(*args, **kwargs)
            if name:
                ran.add(name)
                fired.update([name] if form(graph) != before else [])
            return result

        return hook

    def of_entry(entry, match, graph, node):
        return patterns.name_of(entry), graph

    def of_observer(observer, _):
        name = observer.passname
        return not _HOLDS_OTHERS.fullmatch(name) and name, observer.gm.graph

    def of_fusion(graph, rule):
        return next(name for name, kind in fusions().items() if type(rule) is kind), graph

    entries = ("LoweringPatternEntry", "GraphPatternEntry", "ReplacementPatternEntry")
    hooks = [(getattr(pattern_matcher, name), "apply", of_entry) for name in entries]
    hooks += [
        (GraphTransformObserver, f"apply_{kind}_pass", of_observer) for kind in ("gm", "graph")
    ]
    hooks += [(group_batch_fusion, "apply_group_batch_fusion", of_fusion)]
    with contextlib.ExitStack() as stack:
        for owner, name, describe in hooks:
            stack.enter_context(patch.object(owner, name, watched(getattr(owner, name), describe)))
        yield


def fusions():
    return group_batch_fusion.PRE_GRAD_FUSIONS | group_batch_fusion.POST_GRAD_FUSIONS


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=3000, help="about 30 minutes of two workers")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--device", default="cpu", choices=CANNOT_FIRE)
    parser.add_argument("--programs", nargs="*", default=(), help="draw only these kinds")
    parser.add_argument("--seconds", type=float, default=1800, help="of CPU time, at most")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    settings.configure(None)
    scope = replace(make_scope(programs=args.programs), devices=(args.device,))
    guide, fired, ran, errors, compiled = Guide(scope, None), Counter(), set(), Counter(), 0
    gc.freeze()
    with counting(fired, ran), shortcuts.taken():
        for index in range(args.count):
            program = realise(Order(graph_seed(args.seed, index)), scope, guide)
            if time.process_time() > args.seconds:
                break
            compiled += 1
            try:
                rewrite(program, args.device)
            except Exception as error:
                errors[str(failure_from(error))] += 1
            if compiled % 50 == 0:
                torch.compiler.reset()
                print(f"{compiled} programs: {len(fired)} have fired", flush=True)
    known = {name for name, _, _ in patterns.entries()} | set(fusions()) | ran
    barred = re.compile("|".join(CANNOT_FIRE[args.device]))
    possible = {name for name in known if name in fired or not barred.fullmatch(name)}
    for error, count in errors.most_common():
        print(f"{count} failed to compile: {error}")
    print("fired:", ", ".join(f"{name} {count}" for name, count in sorted(fired.items())))
    print("missed:", ", ".join(sorted(possible - set(fired))))
    print(f"{compiled} of {args.count} programs compiled, in {time.process_time():.0f} CPU-s")
    print(
        f"{len(fired)} of the {len(possible)} that can fire on {args.device} did: "
        f"{len(fired) / len(possible):.0%} ({len(known)} in all)"
    )
    return len(fired) < TARGET * len(possible)


if __name__ == "__main__":
    sys.exit(main())
