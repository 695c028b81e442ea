"""The child process that lists the sweep's cells, since that takes torch and some seconds."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from dtfuzz.errors import UserError
from dtfuzz.program.scope import Scope
from dtfuzz.results.cell import Cell, Table
from dtfuzz.sandbox.child import CONTEXT, Child, Gone, is_fault
from dtfuzz.sandbox.handle import MAX_SETBACKS

_NAME_BYTES = 512
_MOST_DEADLY = 32  # cells that crash eager while they are listed, and so are left out


class Lister:
    def __init__(self, tables: Collection[Table], level: int, scope: Scope) -> None:
        self._tables, self._scope = tables, scope
        self._levels = range(1, level + 1)  # those still to come
        self._at_hand: Any = CONTEXT.RawArray("c", _NAME_BYTES)
        self._deadly: set[str] = set()
        self._setbacks = 0
        self._child = self._start()

    @property
    def is_done(self) -> bool:
        return not self._levels

    def poll(self, on_gpu: bool) -> tuple[list[tuple[Cell, ...]], float] | None:
        """The next level's packs and the CPU time that listing them took, if they have come."""
        if self.is_done:
            return None
        try:
            packs, large, seconds = self._child.receive(0)
        except TimeoutError:
            return None
        except Gone as gone:
            self.close()
            if is_fault(gone.code):
                name = self._at_hand.value.decode()
                is_hopeless = name in self._deadly or len(self._deadly) == _MOST_DEADLY
                self._deadly.add(name)
            else:  # it was killed from outside, through no fault of a cell
                self._setbacks += 1
                is_hopeless = self._setbacks == MAX_SETBACKS
            if is_hopeless:
                raise UserError(f"the process that lists the cells ended: {gone}") from gone
            self._child = self._start()
            return None
        self._levels = self._levels[1:]
        return [pack for pack in packs if on_gpu or pack not in large], seconds

    def close(self) -> None:
        self._child.close()

    def _start(self) -> Child:
        arguments = self._tables, self._levels, self._scope, self._at_hand, self._deadly
        return Child("dtfuzz.generate.sweep.listing:serve", *arguments)
