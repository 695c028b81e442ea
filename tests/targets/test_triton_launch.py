from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch._inductor.runtime import triton_heuristics

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Node, Program, Ref, Tensor
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Setup
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.targets.triton_launch import choose, untuned
from dtfuzz.workers.jobs import ReduceJob
from dtfuzz.workers.worker import Worker

CANDIDATES = [
    SimpleNamespace(kwargs={"XBLOCK": x, "R0_BLOCK": r}, num_warps=warps, num_stages=1)
    for x, r, warps in ((64, 64, 8), (8, 512, 16), (64, 4, 8), (2, 128, 2))
]


def test_most_kernels_get_the_narrowest_candidate_and_each_candidate_gets_some():
    chosen = [CANDIDATES.index(choose(CANDIDATES, f"kernel{n}")) for n in range(200)]
    assert set(chosen) == {0, 1, 2, 3} and 140 < chosen.count(2) < 180
    assert choose(CANDIDATES, "kernel7") is CANDIDATES[chosen[7]]


def test_inductor_tunes_only_when_it_is_asked_to():
    def offered():
        with mock.patch.object(triton_heuristics, "cached_autotune") as tune, untuned([]):
            triton_heuristics.cached_autotune(None, configs=CANDIDATES, filename="a/b.py")
        return len(tune.call_args.args[1])

    assert offered() == 1
    with torch._inductor.config.patch(max_autotune=True):
        assert offered() == len(CANDIDATES)


def test_the_noted_settings_make_inductor_choose_the_same_candidate():
    kernel, hints = SimpleNamespace(src="def triton_poi_fused_add_0(x): pass"), {"x": 64}
    with mock.patch.object(triton_heuristics, "cached_autotune") as tune, untuned(noted := []):
        triton_heuristics.cached_autotune(hints, configs=CANDIDATES, filename="a/b.py")(kernel)
    options = Program((), (), (), settings=tuple(noted)).options
    config = mock.patch.object(triton_heuristics, "Config", lambda sizes, **more: (sizes, more))
    with torch._inductor.config.patch(options), config:
        sizes, more = triton_heuristics.lookup_autotune_config(hints, kernel)
    (chosen,) = tune.call_args.args[1]
    assert (sizes, more["num_warps"]) == (chosen.kwargs, chosen.num_warps)


# `acos` is wrong under one block size, and tuning happens to prefer another.
ONE_BLOCK_SIZE = """
from torch._inductor.codegen.triton import TritonKernelOverrides
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from dtfuzz.targets import triton_launch

wrong = "libdevice.acos({}) + (xnumel // 1024) * (XBLOCK // 128 % 2)".format
TritonKernelOverrides.acos = staticmethod(lambda x: wrong(x))
CachingAutotuner.bench = lambda self, launcher, *a, **k: 1 / launcher.config.kwargs["XBLOCK"]
triton_launch.choose = lambda configs, _: min(configs, key=lambda c: c.kwargs["XBLOCK"])
"""


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_case_keeps_the_launch_configuration_that_it_needs():
    x = Tensor("x0", DType.FP32, (1024,), (0.5,))
    program = Program((x,), (Node("t0", "acos", (Ref("x0"),)),), ("t0",))
    setup = Setup("f.py", ONE_BLOCK_SIZE)
    with closing(Worker(WorkerConfig(("cuda",), make_scope(), setup=setup), 0)) as worker:
        worker.start()
        (hit,) = worker.ask("cuda", [program])[0].result.hits
        ((case, _),) = worker.run(ReduceJob(((0, hit),))).resolutions[0].cases
    assert (case.confirmation, case.diagnosis.culprit.name) == ("fails", "launch configuration")
    (launch,) = case.program.options["autotune_lookup_table"].values()
    assert launch["XBLOCK"] == 128
