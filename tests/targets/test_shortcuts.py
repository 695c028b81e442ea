import re

import pytest
import sympy
from torch._inductor import sizevars
from torch.utils._sympy.functions import ModularIndexing

from dtfuzz.inputs import runnable
from dtfuzz.results.target import TargetName
from dtfuzz.targets import registry, shortcuts
from dtfuzz.targets.base import Unit
from dtfuzz.targets.watch import without_graph_caches
from tests.generated import programs

pytestmark = pytest.mark.filterwarnings("ignore")


@without_graph_caches()
def test_shortcuts_leave_the_generated_code_as_it_is():
    drawn = programs(4, ops=["pad_mode", "roll", "avg_pool1d", "softmax"], modes=["forward"])

    def kernels():
        target = registry.resolve(TargetName.parse("cpu"), patches_compiler=True)
        for remembering in vars(sizevars).values():
            getattr(remembering, "cache_clear", lambda: None)()
        units = (Unit(runnable.load(p, "cpu"), runnable.calls(p, "cpu")) for p in drawn)
        # Bounds checks name the file that they stand in.
        return [re.sub(r'"/.*?"', "", k) for unit in units for k in target.lower(unit).kernels]

    plain = kernels()
    with shortcuts.taken():
        assert kernels() == plain
    assert len(plain) >= len(drawn)


def test_only_affine_indices_skip_simplification():
    x, y = sympy.symbols("x y", integer=True, nonnegative=True)
    cases = [
        32 * x + 2 * y + 4,
        sympy.Integer(3),
        (x * x - x) / x,
        2 * ModularIndexing(x, 1, 4) - y,
    ]
    expected = [sympy.simplify(case) for case in cases]
    with shortcuts.taken():
        assert [sympy.simplify(case) for case in cases] == expected
