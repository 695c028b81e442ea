import importlib
import os

import pytest

from dtfuzz.program.graph import SWITCHBOARDS

# Test processes share the cores, and OpenMP's threads spin while they wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="module")
def settings_put_back():
    """A case file sets its compiler settings for the whole process that runs it."""
    boards = map(importlib.import_module, (*SWITCHBOARDS.values(), "torch._inductor.config"))
    saved = [(board, board.get_config_copy()) for board in boards if hasattr(board, "patch")]
    yield
    for board, before in saved:
        now = board.get_config_copy()
        board.load_config({key: value for key, value in before.items() if now[key] != value})
