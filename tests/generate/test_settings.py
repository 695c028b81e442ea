from dataclasses import replace

import pytest
import torch

from dtfuzz.capture.program import capture
from dtfuzz.generate import settings
from dtfuzz.generate.blocks import programs
from dtfuzz.generate.choices import Seeded
from dtfuzz.inputs import runnable
from dtfuzz.program import codec, source
from dtfuzz.program.scope import make_scope
from dtfuzz.targets.settings import can_set

pytestmark = pytest.mark.filterwarnings("ignore")
SCOPE = make_scope(programs=["blocks"])


@pytest.fixture(scope="module")
def models():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "SCALES", {programs.TOY: 1})
        return [programs.generate(Seeded(seed), SCOPE) for seed in range(30)]


def settled(models, **changes):
    scope = replace(SCOPE, **changes)
    return [settings.settled(Seeded(n), scope, model) for n, model in enumerate(models * 30)]


def keys(drawn):
    return {key for program in drawn for key, _ in program.settings}


def test_torch_takes_what_is_drawn_and_a_store_keeps_it(models):
    drawn = settled(models, devices=("cpu", "cuda"))
    assert {"freezing", "cpp.threads", "cpp.simdlen", "triton.cudagraphs"} <= keys(drawn)
    for program in {program.settings: program for program in drawn}.values():
        torch._TorchCompileInductorWrapper(None, program.options, None)
    assert all(codec.loads(codec.dumps(program)) == program for program in drawn[:30])


def test_a_device_gets_only_its_own_settings(models):
    assert not any(key.startswith("triton.") for key in keys(settled(models)))
    assert not any(key.startswith("cpp.") for key in keys(settled(models, devices=("cuda",))))


def test_a_given_setting_is_never_drawn_over(models):
    given = (("cpp.threads", 1), ("freezing", False))
    assert keys(settled(models, settings=given)).isdisjoint(dict(given))


def test_default_settings_are_none(models):
    assert not keys(settled(models, draws_settings=False))


@pytest.mark.parametrize("draws", [True, False])
def test_freezing_turns_weights_into_constants(draws):
    scope = replace(SCOPE, settings=(("freezing", True),), draws_settings=draws)
    layer, graphs = torch.nn.Linear(4, 4).requires_grad_(False), []
    with torch.no_grad():
        program = settings.settled(Seeded(0), scope, capture(layer, (torch.ones(2, 4),)))
    compiled = torch.compile(
        runnable.load(program, "cpu"), backend=lambda g, _: graphs.append(g) or g
    )
    with runnable.grad_mode(program):
        compiled(*runnable.arguments(program, "cpu"))
    assert len(graphs[0].graph.find_nodes(op="placeholder")) == 1
    assert "torch._inductor.config.freezing = True" in source.case_file(program)


def test_a_setting_that_the_build_lacks_is_skipped(models, monkeypatch):
    rows = (settings.Option({key: (True,)}, 1) for key in ("gone", "functorch.gone", "dce"))
    monkeypatch.setattr(settings, "TABLE", tuple(rows))
    assert keys(settled(models)) & {"gone", "functorch.gone", "dce"} == {"dce"}


def test_nothing_is_threaded_that_runs_while_it_is_compiled(models):
    assert "cpp.threads" not in keys(settled(models, settings=(("cpp_wrapper", True),)))
    with torch._inductor.config.patch(max_autotune=True):
        assert "cpp.threads" not in keys(settled(models))


@pytest.mark.skipif(not torch.__version__.startswith("2.13"), reason="settings come and go")
def test_no_row_is_misspelt():
    assert all(can_set(key, ("cpu",)) for row in settings.TABLE for key in row.values)
