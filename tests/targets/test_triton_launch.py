from types import SimpleNamespace
from unittest import mock

import torch
from torch._inductor.runtime import triton_heuristics

from dtfuzz.program.graph import Program
from dtfuzz.targets.triton_launch import choose, untuned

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
