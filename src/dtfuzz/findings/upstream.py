"""Tell which filed report a case is known from: the one whose own case has a signature in common.

So a finding is labelled only if the report's case would have been filed under it. Where that case
passes, what is left is another bug of the same code, or what the fix has missed. A match merges
nothing and steers nothing. `make reports` writes `upstream.json` from the cases in `seeds/`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cache
from importlib import resources

from dtfuzz.store.versions import version_of


def report_of(signatures: Iterable[str], target: str, torch_version: str) -> str | None:
    for report, passes_from in filter(None, map(_reports().get, signatures)):
        if target not in passes_from or version_of(torch_version) < version_of(passes_from[target]):
            return report
    return None


@cache
def _reports() -> dict[str, tuple[str, dict[str, str]]]:
    """By signature: its report, and by target the first torch on which that was seen to pass."""
    text = resources.files("dtfuzz.findings").joinpath("upstream.json").read_text(encoding="utf-8")
    return {
        signature: (report, entry["passes_from"])
        for report, entry in json.loads(text).items()
        for signature in entry["signatures"]
    }
