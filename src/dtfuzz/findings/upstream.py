"""Tell which filed report a case is known from: the one whose own case has a signature in common.

So a finding is labelled only if the report's case would have been filed under it. A match merges
nothing and steers nothing. `make reports` writes `upstream.json` from the cases in `seeds/`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cache
from importlib import resources


def report_of(signatures: Iterable[str]) -> str | None:
    return next(filter(None, map(_reports().get, signatures)), None)


@cache
def _reports() -> dict[str, str]:
    text = resources.files("dtfuzz.findings").joinpath("upstream.json").read_text(encoding="utf-8")
    return {signature: report for report, own in json.loads(text).items() for signature in own}
