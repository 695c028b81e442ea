import torch

from dtfuzz.capture.generators import RandomState


def test_draws_are_made_again_or_afresh_and_use_up_nothing():
    own = torch.Generator().manual_seed(1)

    def draw():
        return [*torch.rand(2).tolist(), *torch.rand(2, generator=own).tolist()]

    before = RandomState([own, torch.device("meta")])
    assert not before.has_moved()
    first, after = draw(), RandomState([own])
    assert before.has_moved()
    with before.restored():
        assert draw() == first
    with before.restored(seed=5):
        assert draw() == torch.rand(2, generator=torch.Generator().manual_seed(5)).tolist() * 2
    assert not after.has_moved()
