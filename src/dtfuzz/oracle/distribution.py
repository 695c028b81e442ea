"""Judge results that rest on random draws, which a compiler need not make as eager does.

No single element says much, but a summary of them all does. The function is replayed with fresh
draws; some of the replays say what is typical of each element, and the others how far a whole
result may stray from that. Since whole results are compared, it does not matter how their elements
depend on each other.
"""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from dtfuzz.oracle import evidence
from dtfuzz.oracle.envelope import Stacks
from dtfuzz.oracle.plan import half_eps
from dtfuzz.oracle.rules import FIXED_SAMPLES, Draws, Rules
from dtfuzz.oracle.search import Search
from dtfuzz.results.verdict import Judgement, Kind, bug

_FIRST_DRAWS = 48
# Before a bug is reported. Few elements need the most, since one rare draw can decide a summary.
_MOST_DRAWS, _ELEMENTS_DRAWN = 2048, 2**17
_MAX_ELEMENTS = 4096  # of one result
_TYPICAL_DRAWS = 16
_MAX_SCORE = 4  # so that a heavy tail cannot decide a summary
_NEAR = 1 / 16  # a value further than this from every typical draw is simply a new one
_FP32_SLACK = 1e-5
_SUMMARIES = ("mean", "magnitude", "spread", "set of values")


def misfit(search: Search, row: int, random: Stacks, rules: Rules) -> Judgement | None:
    """A result whose `random` elements no draw of the function's random ops resembles."""
    sampler, rules = search.sampler(row), replace(rules, draws=Draws.FRESH)
    dtypes = [dtype for dtype, _ in sampler.tape.storages]
    slack = max(2 * half_eps(*dtypes), _FP32_SLACK)
    most = min(_MOST_DRAWS, max(2 * _FIRST_DRAWS, _ELEMENTS_DRAWN // sampler.largest))
    odd = dict.fromkeys(random, "")
    for draws in (_FIRST_DRAWS, most):
        span = range(FIXED_SAMPLES, FIXED_SAMPLES + draws)
        drawn = sampler.draw_unmasked(search.sets[row], span, rules, list(odd))
        found = {
            key: _odd_summary(drawn[key], search.compiled[key][row], random[key][0], slack)
            for key in odd
        }
        if not (odd := {key: summary for key, summary in found.items() if summary}):
            return None
    key, summary = next(iter(odd.items()))
    if _odd_summary(drawn[key], search.eager[key][row], random[key][0], slack):
        search.doubt = "the ATen trace does not draw as eager does on these inputs"
        return None
    wrong = bug(
        Kind.VALUE, f"the {summary} of a random result is unlike that of {most} draws in eager"
    )
    return replace(wrong, evidence=evidence.about(key, sampler.tape.results[key]))


def _odd_summary(drawn: Tensor, result: Tensor, where: Tensor, slack: float) -> str | None:
    usable = (where & drawn.isfinite().all(0)).flatten().nonzero().flatten()
    if not len(usable):
        return None
    usable = usable[:: 1 + len(usable) // _MAX_ELEMENTS]
    everything = torch.cat([drawn, result.double()[None]]).reshape(len(drawn) + 1, -1)[:, usable]
    typical, others = everything[:_TYPICAL_DRAWS], everything[_TYPICAL_DRAWS:]
    centre, scale = typical.mean(0), typical.abs().amax(0) + torch.finfo(torch.float64).tiny

    def scored(distances: Tensor) -> Tensor:
        return (distances / scale).nan_to_num(_MAX_SCORE).clamp(-_MAX_SCORE, _MAX_SCORE)

    scores = scored(others - centre)
    nearest = (
        torch.stack([scored((others - draw).abs()) for draw in typical]).amin(0).clamp(max=_NEAR)
    )
    summaries = torch.stack([scores, scores * centre.sign(), scores.abs(), nearest]).mean(-1)
    low, high = summaries[:, :-1].aminmax(dim=1)
    margin = high - low + slack
    is_odd = (summaries[:, -1] < low - margin) | (summaries[:, -1] > high + margin)
    return next((name for name, odd in zip(_SUMMARIES, is_odd, strict=True) if odd), None)
