"""Child processes that may die at any time."""

import io
import os
import resource
import subprocess
import sys
import traceback
from contextlib import closing

import pytest

from dtfuzz.sandbox.child import Child, Gone, Stopped, Supervisor, with_deep_stack


def test_writing_to_a_dead_child_leaves_no_view_of_a_buffer_for_the_garbage_collector():
    exporter = type(io.BytesIO().getbuffer().obj)
    with closing(Child("builtins:id")) as child:
        with pytest.raises(Gone):
            child.receive(120)
        with pytest.raises(Gone) as caught:
            child.send("anything")
    frames = traceback.walk_tb(caught.value.__context__.__traceback__)
    held = [value for frame, _ in frames for value in frame.f_locals.values()]
    assert held
    assert not any(isinstance(v, memoryview) and isinstance(v.obj, exporter) for v in held)


def wait_for_ever(connection):
    connection.recv()


def test_a_supervisor_gives_up_on_a_silent_child_and_ends_its_children_when_stopped():
    supervisor = Supervisor()
    with closing(supervisor.start("tests.sandbox.test_child:wait_for_ever")) as silent:
        with pytest.raises(TimeoutError):
            supervisor.receive(silent, lambda: True)
        supervisor.stop()
        with pytest.raises(Stopped):
            supervisor.receive(silent, lambda: False)
        with pytest.raises(Gone, match="SIGKILL"):
            silent.receive(120)
    with pytest.raises(Stopped):
        supervisor.start("builtins:id")


def test_deep_calls_map_no_new_memory():
    def descend(depth):
        return depth and descend(depth - 1)

    def dive_often():
        for _ in range(1000):
            descend(500)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    with_deep_stack(dive_often)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 1000


def test_a_child_starts_under_a_tmpdir_too_long_for_a_socket(tmp_path):
    folder = tmp_path / ("job-12345-" * 15)
    folder.mkdir()
    script = (
        "import tempfile; from dtfuzz.sandbox import child\n"
        "child.CONTEXT.set_forkserver_preload([])\n"
        "child.Child('builtins:id').close(); print(tempfile.gettempdir())"
    )
    environment = os.environ | {"TMPDIR": str(folder)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (done.stderr, done.stdout.decode().strip()) == (b"", str(folder))


@pytest.mark.parametrize("platform", [sys.platform, "darwin"])
def test_a_child_dies_when_its_parents_pipe_closes(platform):
    script = (
        "import sys, time; from dtfuzz.sandbox.child import die_when_closed\n"
        f"sys.platform = {platform!r}; die_when_closed(0); print(flush=True); time.sleep(600)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], process_group=0, **pipes) as child:
        assert child.stdout.readline() and child.poll() is None
        child.stdin.close()
        assert child.wait(60) < 0
