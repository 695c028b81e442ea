"""Where torch's random generators stand: to see whether code draws, and to make it draw again."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import torch

Source = torch.Generator | torch.device  # a device stands for its default generator


class RandomState:
    """The present state of the CPU's default generator, and of these others."""

    def __init__(self, others: Iterable[Source] = ()) -> None:
        sources = {torch.device("cpu"), *others} - {torch.device("meta")}
        self._states = {source: state_of(source) for source in sources}

    def has_moved(self) -> bool:
        return not all(torch.equal(state_of(s), state) for s, state in self._states.items())

    def restore(self, seed: int | None = None) -> None:
        """Put them back or, given a seed, seed them. Unlike `torch.manual_seed`, only them."""
        for source, state in self._states.items():
            if seed is not None:
                device = source.device if isinstance(source, torch.Generator) else source
                state = torch.Generator(device).manual_seed(seed).get_state()
            if isinstance(source, torch.Generator):
                source.set_state(state)
            elif source.type == "cpu":
                torch.set_rng_state(state)
            else:
                torch.get_device_module(source).set_rng_state(state, source)

    @contextlib.contextmanager
    def restored(self, seed: int | None = None) -> Iterator[None]:
        """Draw the same numbers again or, given a seed, others, without using up the user's."""
        now = RandomState(self._states)
        try:
            self.restore(seed)
            yield
        finally:
            now.restore()


def state_of(source: Source) -> torch.Tensor:
    if isinstance(source, torch.Generator):
        return source.get_state()
    if source.type == "cpu":
        return torch.get_rng_state()
    return torch.get_device_module(source).get_rng_state(source)  # type: ignore[no-any-return]
