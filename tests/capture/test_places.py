import pytest
from torch import fx

from dtfuzz.capture.places import place_of


@pytest.mark.parametrize(
    "paths",
    [
        ["L['self']._modules['layers'][0].norm"],
        ["L['fn'].layers[0].norm"],
        ["L['args'][0].layers[0].norm"],
        ["L['self'].layers[0].norm", "G['__import_package_dot_module'].helper"],
    ],
)
def test_a_module_is_named_as_the_model_names_it(paths):
    node = fx.Graph().placeholder("x")
    node.meta["nn_module_stack"] = {path: (path, object) for path in paths}
    assert place_of(node).module == "layers.0.norm"
