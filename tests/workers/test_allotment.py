import os

import pytest

from dtfuzz.workers import allotment


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """64 cores and 90 GB, with a card that has 9 GB free and one that has 40."""
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho '0, GPU-aa, 9000'\necho '1, GPU-bb, 40000'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(allotment, "_cpus", lambda: 64)
    monkeypatch.setattr(allotment, "_memory", lambda: 90_000 * 2**20)


@pytest.mark.parametrize(
    ("targets", "visible", "workers"),
    [
        (["cpu"], None, 60),
        (["cpu", "metal-lint:mps"], None, 30),
        (["cuda"], None, 8),
        ([], None, 8),
        ([], "", 60),
        (["cuda:1"], None, 20),
        (["cuda"], "1", 20),
        (["cuda", "helion:cuda"], "GPU-bb", 10),
    ],
)
def test_default_workers_fit_the_host_and_its_cards(monkeypatch, targets, visible, workers):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert allotment.default_workers(targets) == workers
