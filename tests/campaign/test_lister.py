import time
from contextlib import closing

from dtfuzz.campaign.lister import Lister
from dtfuzz.program.scope import make_scope
from dtfuzz.results.cell import Table


def test_a_lister_that_is_killed_from_outside_starts_again():
    with closing(Lister([Table.VALUES], 1, make_scope(["abs"]))) as lister:
        lister._child.kill()
        while not (listed := lister.poll(on_gpu=False)):
            time.sleep(0.1)
    assert any(cell.op == "abs" for pack in listed[0] for cell in pack)
