"""The compiler's choices, as they are reported for real compilations."""

import warnings

import pytest
import torch

from dtfuzz.results.target import TargetName
from dtfuzz.targets import decisions
from dtfuzz.targets.base import Unit
from dtfuzz.targets.inductor import InductorTarget


def lowered(fn, *args, dynamic=False):
    with torch._inductor.config.patch(force_disable_caches=True):
        target = InductorTarget(TargetName.parse("cpu"), patches_compiler=True)
        return target.lower(Unit(fn, [args], dynamic))


@pytest.fixture
def decided():
    def decided(fn, *args, **how):
        decisions.take()
        lowered(fn, *args, **how)
        return decisions.take()

    with warnings.catch_warnings(), decisions.watched():
        warnings.filterwarnings("error", ".*gives no coverage")
        yield decided
    torch.compiler.reset()


def test_each_stage_reports_what_it_chose(decided):
    def fn(x, w, rows):
        y = (x @ w + w[0]).tanh()
        return ((y @ w)[rows].flip(1).softmax(1) @ w).clone().sum(0)

    x, w = torch.randn(5, 32), torch.randn(32, 32, requires_grad=True)
    made = decided(fn, x, w, torch.tensor([3, 1]), dynamic=True)
    for start in ("pattern ", "saves tanh", "fuses max into", "reuses the buffer of", "tiles by"):
        assert any(name.startswith(start) for name in made), start
    assert any("reads at" in name and "indirect" in name for name in made)


def test_other_sizes_are_no_news_and_another_form_of_index_is(decided):
    first = decided(lambda x: x.flip(0) + 1, torch.randn(64))
    assert decided(lambda x: x.flip(0) + 2, torch.randn(128)) == first
    assert decided(lambda x: x.roll(3) + 1, torch.randn(64)) - first


def test_a_watcher_that_does_not_fit_this_torch_leaves_the_compiler_working(monkeypatch):
    monkeypatch.setattr(decisions, "_kind", None)
    with pytest.warns(UserWarning, match="codegen gives no coverage"), decisions.watched():
        assert lowered(lambda x: x.cos(), torch.randn(4)).kernels
