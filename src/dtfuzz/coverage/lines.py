"""Lines reached in the compiler. Each is reported once per process, the first time."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from types import CodeType, FunctionType


def watch(root: str, prefixes: tuple[str, ...]) -> Callable[[], frozenset[str]]:
    """Watch the files under `root` whose paths start so. The result returns the lines new since."""
    wanted = tuple(root + prefix for prefix in prefixes)
    take = _start(wanted)
    seen: set[tuple[str, int]] = set()

    def new_lines() -> frozenset[str]:
        fresh = take() - seen
        seen.update(fresh)
        return frozenset(f"{path.removeprefix(root)}:{line}" for path, line in fresh)

    return new_lines


if sys.version_info >= (3, 12):

    def _start(wanted: tuple[str, ...]) -> Callable[[], set[tuple[str, int]]]:
        monitoring, reached = sys.monitoring, set()

        def on_start(code: CodeType, offset: int) -> object:
            if code.co_filename.startswith(wanted):
                monitoring.set_local_events(tool, code, monitoring.events.LINE)
            return monitoring.DISABLE

        def on_line(code: CodeType, line: int) -> object:
            reached.add((code.co_filename, line))
            return monitoring.DISABLE

        def take() -> set[tuple[str, int]]:
            lines = set(reached)
            reached.clear()
            return lines

        # From the top: debuggers and coverage tools have the low ids.
        tool = next(n for n in range(4, -1, -1) if monitoring.get_tool(n) is None)
        monitoring.use_tool_id(tool, "dtfuzz")
        monitoring.register_callback(tool, monitoring.events.PY_START, on_start)
        monitoring.register_callback(tool, monitoring.events.LINE, on_line)
        monitoring.set_events(tool, monitoring.events.PY_START)
        return take

else:

    def _start(wanted: tuple[str, ...]) -> Callable[[], set[tuple[str, int]]]:
        from slipcover import Slipcover

        never_remove_probes = -2  # removing them means rewriting bytecode again, which costs more
        cover = Slipcover(d_miss_threshold=never_remove_probes)
        instrumented: dict[CodeType, CodeType] = {}
        gc.unfreeze()  # frozen objects are not listed
        for item in gc.get_objects():
            if type(item) is FunctionType and item.__code__.co_filename.startswith(wanted):
                if item.__code__ not in instrumented:
                    instrumented[item.__code__] = cover.instrument(item.__code__)
                item.__code__ = instrumented[item.__code__]
        gc.freeze()

        def take() -> set[tuple[str, int]]:
            # Its public report walks every line of every file, far too slow for each graph.
            by_file = cover._get_newly_seen()
            return {(path, line) for path, lines in by_file.items() for line in lines}

        return take
