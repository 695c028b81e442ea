from dataclasses import replace

import pytest
import torch
from torch._inductor import pattern_matcher as matcher
from torch._inductor.fx_passes import post_grad

from benchmarks.pattern_reach import rewrite, watch
from dtfuzz.generate.blocks import programs
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.mutate import mutate
from dtfuzz.program import codec
from dtfuzz.program.scope import make_scope
from dtfuzz.targets.patterns import patterns
from dtfuzz.targets.watch import without_graph_caches

pytestmark = pytest.mark.filterwarnings("ignore")
SCOPE = make_scope(dtypes=["fp32"], modes=["forward"], programs=["blocks"])
aten = torch.ops.aten


def pattern(name):
    return next(each for each in patterns.__wrapped__() if each.name == name)


@pytest.fixture
def fires(tmp_path, monkeypatch):
    (log := tmp_path / "reach.txt").touch()
    watch(log, monkeypatch.setattr)

    def fires(wanted):
        for seed in range(6):
            with without_graph_caches():
                rewrite(programs.from_pattern(Seeded(seed), SCOPE, wanted), "cpu")
            if f"fired {wanted.name}" in log.read_text().splitlines():
                return True
        return False

    return fires


def test_a_pattern_that_is_new_in_the_registry_gets_programs_that_fire_it(monkeypatch, fires):
    registry = matcher.PatternMatcherPass()
    monkeypatch.setattr(post_grad, "pass_patterns", [*post_grad.pass_patterns, registry])
    inner = matcher.CallFunction(aten.cumsum.default, matcher.KeywordArg("x"), matcher.Arg())
    tree = matcher.CallFunction(aten.atan2.default, inner, matcher.KeywordArg("x"))

    def novelty(match, *args, x):
        match.replace_by_example(torch.sin, [x])

    matcher.register_graph_pattern(tree, pass_dict=registry)(novelty)
    assert fires(pattern("novelty"))


@pytest.mark.parametrize("name", ["_sfdp_pattern_1", "merge_getitem_cat", "batch_tanh"])
def test_a_traced_pattern_a_split_cat_one_and_a_batch_fusion_fire(fires, name):
    assert fires(pattern(name))


def test_near_misses_differ_and_can_be_stored():
    scope = make_scope(programs=["blocks"])
    parent = programs.from_pattern(Seeded(0), SCOPE, pattern("_sfdp_pattern_1"))
    made = [mutate(Seeded(seed), scope, parent, is_near=True) for seed in range(30)]
    assert parent not in made and len(set(made)) > 20
    assert all(codec.loads(codec.dumps(program)) == program for program in made)


def test_a_mutant_can_keep_its_parents_dtypes_shapes_and_layouts():
    def types(program):
        return {(t.dtype, t.shape, t.layout) for t in program.tensors}

    scope = replace(make_scope(), draws_settings=False)
    parent = programs.from_pattern(Seeded(0), SCOPE, pattern("_sfdp_pattern_1"))
    made = (mutate(Seeded(seed), scope, parent, keeps_types=True) for seed in range(20))
    assert all(types(program) <= types(parent) for program in made)


def test_registries_of_an_unknown_form_cost_only_the_patterns(monkeypatch):
    monkeypatch.setattr(matcher, "_known_precompiled_patterns", [object()])
    with pytest.warns(UserWarning, match="patterns cannot be read"):
        assert patterns.__wrapped__() == ()
    monkeypatch.setattr(programs, "patterns", tuple)
    monkeypatch.setattr(programs, "_PATTERN_CHANCE", 1)
    assert programs.generate(Seeded(1), SCOPE).nodes
