"""Start dtfuzz in a job's Python process, when that process first asks for a compiler.

A copy of this file is put on the job's `PYTHONPATH`, so every Python process imports it first. It
imports neither torch nor dtfuzz until then: a launcher or a data loader pays nothing, and settings
that the job puts in its environment still reach torch.
"""

# mypy: ignore-errors
# It runs on whichever Python the job has, so it holds no annotations.
import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))
# Every way to compile, or to load compiled code, calls one of these first.
ENTRY_POINTS = {
    "torch._dynamo.backends.registry": ("lookup_backend",),
    "torch._inductor": ("compile", "aoti_compile_and_package", "aoti_load_package"),
}
_replaced = []  # each a module, a name and the function that it had


def _start():
    try:
        if importlib.util.find_spec("dtfuzz") is None:
            sys.path.append(os.environ["DTFUZZ_IMPORT_PATH"])
        importlib.import_module("dtfuzz.checking.job_process").start(FOLDER)
    except Exception as error:
        with open(os.path.join(FOLDER, f"{os.getpid()}.error"), "w", encoding="utf-8") as file:
            file.write(f"{type(error).__name__}: {error}")


def _starting(module, name):
    @functools.wraps(getattr(module, name))
    def call(*args, **kwargs):
        if _finder in sys.meta_path:
            sys.meta_path.remove(_finder)
            for entry in _replaced:
                setattr(*entry)
            _start()
        return getattr(module, name)(*args, **kwargs)

    return call


class _Finder:
    """Finds no module itself, but replaces the entry points of one that has just been loaded."""

    def find_spec(self, name, path=None, target=None):
        if name not in ENTRY_POINTS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec is not None:
            execute = spec.loader.exec_module

            def exec_module(module):
                execute(module)
                for function in ENTRY_POINTS.get(module.__name__, ()):
                    _replaced.append((module, function, getattr(module, function)))
                    setattr(module, function, _starting(module, function))

            spec.loader.exec_module = exec_module
        return spec


def _run_the_hidden_one():
    """Python imports one `sitecustomize` only, and the job's environment may have its own."""
    rest = [folder for folder in sys.path if os.path.abspath(folder) != FOLDER]
    if spec := importlib.machinery.PathFinder.find_spec("sitecustomize", rest):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _finder = _Finder()
    sys.meta_path.insert(0, _finder)
    _run_the_hidden_one()
