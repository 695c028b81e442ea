"""RayPool on a real cluster, all of it on loopback."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from dtfuzz.errors import UserError
from dtfuzz.store.connection import reading
from dtfuzz.workers import ray_actor, ray_nodes
from dtfuzz.workers.allotment import WORKER_MEMORY
from tests.campaign.live import CHEAP, PATIENCE, Campaign, descendants, survivors
from tests.cli.invoke import dtfuzz

pytest.importorskip("ray", reason="needs the ray extra")

ISOLATED = {
    # Despite its name: on any system, 0 makes Ray use loopback and not look for a route out.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
    "RAY_enable_metrics_collection": "0",
    "RAY_memory_monitor_refresh_ms": "0",
}
# The file is deleted before most nodes join, so they can only have been sent its text.
SETUP = """
import os, torch
torch.__version__ = type(torch.__version__)(os.environ.get("PRETEND_TORCH", torch.__version__))
"""


@dataclass
class Node:
    process: subprocess.Popen
    address: str
    name: str

    def kill(self):
        if self.process.poll() is None:
            for process in [*descendants(self.process.pid), self.process]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        self.process.communicate()


class Cluster:
    def __init__(self, folder):
        self.folder, self.nodes = folder, []

    def add(self, cpus=1, **environ):
        head = [node.address for node in self.nodes[:1]]
        process = subprocess.Popen(
            [
                sys.executable,
                Path(__file__).with_name("ray_node.py"),
                self.folder,
                str(cpus),
                *head,
            ],
            env=os.environ | ISOLATED | environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        address, node_id = process.stdout.readline().split()
        assert address.startswith("127.0.0.1:")
        self.nodes.append(Node(process, address, f"{socket.gethostname()}-{node_id:.6}"))
        return self.nodes[-1]

    def campaign(self, folder, *arguments):
        flags = ("--ray", self.nodes[0].address, *CHEAP, "--no-reduce", *arguments)
        return Campaign(folder, *flags, env=os.environ | ISOLATED)


@pytest.fixture
def cluster():
    # Ray's sockets live here, and their paths must be short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(folder)
        yield cluster
        for node in reversed(cluster.nodes):
            node.kill()


def test_nodes_join_die_and_are_refused(cluster, tmp_path):
    (tmp_path / "dtfuzz.py").write_text("raise ModuleNotFoundError(\"No module named 'dtfuzz'\")")
    bare = cluster.add(PYTHONPATH=str(tmp_path))
    (tmp_path / "alone").mkdir()
    with cluster.campaign(tmp_path / "alone") as alone:
        assert alone.process.wait(PATIENCE) == 2
    assert f"{bare.name} is refused: dtfuzz cannot be imported there" in alone.err

    def on(node):
        return [worker for worker in run.workers() if worker.name.startswith(node.name)]

    setup, graphs = tmp_path / "setup.py", 12
    setup.write_text(SETUP)
    doomed, other = cluster.add(), cluster.add(PRETEND_TORCH="2.99.0")
    with cluster.campaign(tmp_path, "--setup", setup, "--graphs", graphs, "--json") as run:
        run.until(lambda: any(worker.state == "fuzzing" for worker in on(doomed)))
        # The node falls silent with its job in hand, and dies once the others have been heard.
        for process in descendants(doomed.process.pid, "python"):
            if "forkserver" in " ".join(process.cmdline()):
                process.suspend()
        setup.unlink()
        run.until(lambda: "it has torch 2.99.0" in run.err)
        doomed.kill()
        run.until(lambda: f"lost a worker on {doomed.name}" in run.err)
        late = cluster.add()
        run.until(lambda: on(late))
        started = [p for p in descendants(late.process.pid) if "forkserver" in str(p.cmdline())]
        assert run.process.wait(PATIENCE) == 0, run.err

    assert f"{bare.name} is refused" in run.err
    assert any(other.name in line and "2.99.0" in line for line in run.err.splitlines())
    with reading(run.db) as db:
        ((handed_out, environment),) = db.execute("SELECT next_index, environment FROM campaigns")
    assert json.loads(run.out)["graphs"] == graphs
    assert graphs < handed_out <= 2 * graphs  # one job was lost, and made up for
    assert json.loads(environment)["setup"] == "setup.py"
    assert "2.99.0" not in environment
    assert started
    assert not survivors(started)


@pytest.mark.parametrize("address", ["", "local", "ray://127.0.0.1:1", "127.0.0.1:x", "[:1"])
def test_a_malformed_address_is_refused(address, tmp_path):
    assert dtfuzz("run", "--ray", address, "--db", tmp_path / "a.db").refused("HOST:PORT")


def test_a_cluster_that_is_not_there_is_named(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        outcome = dtfuzz("run", "--ray", address, "--db", tmp_path / "a.db")
    assert outcome.refused(f"no Ray cluster answers at {address}")


def test_a_node_with_other_code_is_refused():
    with pytest.raises(UserError, match="not the same code"):
        ray_actor.Host("another digest", b"")


def node(cpus, gpus=0, memory=2**40):
    return ray_nodes.Machine("id", "name", cpus, gpus, memory)


def test_room_is_bounded_by_cpus_memory_and_gpus():
    assert node(16).room(needs_gpu=False) == 16
    assert node(16, memory=3.5 * WORKER_MEMORY).room(needs_gpu=False) == 3
    assert node(16, gpus=1, memory=4 * WORKER_MEMORY).room(needs_gpu=True) == 2
    assert node(16).room(needs_gpu=True) == node(0).room(needs_gpu=False) == 0
    assert node(64, gpus=2).room(needs_gpu=True) == 2 * ray_nodes.MAX_WORKERS_PER_GPU


@pytest.mark.parametrize(("cpus", "gpus"), [(1, 4), (3, 1), (7, 2), (6, 1), (96, 8)])
def test_every_worker_fits_on_a_card(cpus, gpus):
    share = node(cpus, gpus).gpu_share()
    assert 0 < share <= 1
    assert int(1 / share) * gpus >= node(cpus, gpus).room(needs_gpu=True)


def test_the_default_targets_are_those_of_every_node():
    assert ray_nodes.common_targets((), [node(8, 1), node(8)]) == ("cpu",)
    assert ray_nodes.needs_gpu(ray_nodes.common_targets((), [node(8, 1), node(0)]))
    assert not ray_nodes.needs_gpu(("cpu", "metal-lint:mps"))
    with pytest.raises(UserError, match="drop the index"):
        ray_nodes.refuse_indices(("cuda:1",))
