import os
from types import SimpleNamespace

import pynvml
import pytest

from dtfuzz.workers import allotment

MIB = 2**20
CARDS = [("GPU-aa", 9000 * MIB), ("GPU-bb", 40_000 * MIB)]


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """64 cores and 90 GB, with a card that has 9 GB free and one that has 40."""
    driver = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": CARDS.__len__,
        "nvmlDeviceGetHandleByIndex": CARDS.__getitem__,
        "nvmlDeviceGetMaxMigDeviceCount": lambda card: 0,
        "nvmlDeviceGetUUID": lambda card: card[0],
        "nvmlDeviceGetMemoryInfo": lambda card: SimpleNamespace(free=card[1]),
    }
    for name, function in driver.items():
        monkeypatch.setattr(pynvml, name, function)
    for name in [name for name in os.environ if name.startswith(("SLURM_", "CUDA_VISIBLE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("loky.cpu_count", lambda: 64)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=90_000 * MIB))
    monkeypatch.setattr(allotment, "CGROUPS", tmp_path)
    monkeypatch.setattr(allotment, "OWN_CGROUPS", tmp_path / "own")


@pytest.mark.parametrize(
    ("targets", "visible", "workers"),
    [
        (["cpu"], None, 60),
        (["cpu", "metal-lint:mps"], None, 30),
        (["triton-sim:cuda"], None, 60),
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


@pytest.mark.parametrize(("visible", "workers"), [("0,1", 5), ("MIG-d", 10), ("0", 4)])
def test_under_mig_workers_fit_one_slice(monkeypatch, visible, workers):
    slices = {(CARDS[1], 1): ("MIG-c", 10_000 * MIB), (CARDS[1], 2): ("MIG-d", 20_000 * MIB)}

    def slice_of(*place):
        if place not in slices:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return slices[place]

    monkeypatch.setattr(pynvml, "nvmlDeviceGetMaxMigDeviceCount", lambda card: 7)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMigDeviceHandleByIndex", slice_of)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert allotment.default_workers(["cuda"]) == workers


def test_a_host_without_a_driver_has_no_cards(monkeypatch):
    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    assert allotment.default_workers() == 60


@pytest.mark.parametrize(
    ("job", "workers"),
    [
        ("CPUS_PER_TASK=16", 16),
        ("CPUS_PER_TASK=16 MEM_PER_NODE=6000", 4),
        ("CPUS_PER_TASK=16 MEM_PER_NODE=0", 16),
        ("CPUS_PER_TASK=16 MEM_PER_CPU=750", 8),
        ("CPUS_ON_NODE=6 MEM_PER_CPU=500", 2),
    ],
)
def test_a_slurm_job_is_kept_to(monkeypatch, job, workers):
    for setting in job.split():
        monkeypatch.setenv(*f"SLURM_{setting}".split("="))
    assert allotment.default_workers(["cpu"]) == workers


@pytest.mark.parametrize(
    ("controllers", "files", "workers"),
    [
        ("", {"job/step/cpu.max": "max 100000", "job/step/memory.max": "max"}, 60),
        ("", {"job/step/cpu.max": "900000 100000", "job/cpu.max": "250000 100000"}, 3),
        ("", {"job/step/memory.max": "max", "job/memory.max": 7500 * MIB}, 5),
        ("", {"memory.high": 3000 * MIB}, 2),
        ("memory", {"job/memory.limit_in_bytes": 6000 * MIB}, 4),
        ("cpu,cpuacct", {"job/cpu.cfs_quota_us": 700, "job/cpu.cfs_period_us": 100}, 7),
        ("cpu,cpuacct", {"job/cpu.cfs_quota_us": -1, "job/cpu.cfs_period_us": 100}, 60),
    ],
)
def test_the_tightest_cgroup_on_the_way_to_the_root_counts(tmp_path, controllers, files, workers):
    (tmp_path / "own").write_text(f"3:{controllers}:/job/step\n")
    (tmp_path / controllers / "job" / "step").mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / controllers / name).write_text(f"{content}\n")
    assert allotment.default_workers(["cpu"]) == workers
