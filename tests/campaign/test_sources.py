"""How programs are shared among their sources and motifs."""

import random
from collections import Counter

from dtfuzz.campaign.sources import MOST_TRIES, SHARES, Sources
from dtfuzz.generate.request import Motif, Source
from dtfuzz.results.outcome import fired


def drawn(sources, count, plain=(Source.OPS,), decisions=()):
    return [sources.next(plain, decisions) for _ in range(count)]


def test_every_entry_has_a_turn_before_any_has_two():
    motifs = {Motif(Source.SAMPLE, str(n)): 1 for n in range(50)}
    assert set(drawn(Sources(motifs, random.Random(0)), 50, plain=())) == set(motifs)


def test_a_heavier_block_has_more_turns():
    light, heavy = Motif(Source.MODEL, "light"), Motif(Source.MODEL, "heavy")
    counts = Counter(drawn(Sources({light: 1, heavy: 4}, random.Random(0)), 100, plain=()))
    assert abs(counts[heavy] - 80) <= 1


def test_a_pattern_is_tried_until_it_fires_or_seems_unable_to():
    met, unable = (Motif(Source.UNMET_PATTERN, name) for name in ("met", "unable"))
    sources = Sources({met: 1, unable: 1}, random.Random(0))
    counts = Counter(drawn(sources, 300, decisions={fired("met")}))
    assert (counts[met], counts[unable]) == (0, MOST_TRIES)


def test_a_pattern_that_shows_a_bug_is_not_tried_again_for_not_firing():
    broken = Motif(Source.UNMET_PATTERN, "broken")
    sources = Sources({broken: 1}, random.Random(0))
    sources.note_bug(broken)
    assert broken not in drawn(sources, 100)


def test_shares_follow_the_yield_for_cpu_time_and_starve_no_source():
    sources = Sources({}, random.Random(0))
    for _ in range(300):
        sources.pay(Source.OPS, 0, 1)
        sources.pay(Source.MEMORY, 1, 1)
        sources.pay(Source.MODEL, 1, 4)
    ops, memory, model = (sources.share(s) / SHARES[s] for s in list(Source)[:3])
    assert 0.5 < ops < model < 1 < memory <= 2
    for _ in range(3000):
        sources.pay(Source.OPS, 1, 1)
        sources.pay(Source.MEMORY, 0, 1)
    assert sources.share(Source.MEMORY) < SHARES[Source.MEMORY]


def test_a_scout_that_has_run_dry_is_all_but_dropped():
    sources = Sources({Motif(Source.SCOUT): 1}, random.Random(0))
    for _ in range(1000):
        sources.pay(Source.OPS, 1, 1)
        sources.pay(Source.SCOUT, 0, 1)
    assert 0 < sources.share(Source.SCOUT) < 0.15 * SHARES[Source.SCOUT]
