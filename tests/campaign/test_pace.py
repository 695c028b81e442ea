from math import inf

import pytest

from dtfuzz.campaign.pace import Pace


@pytest.mark.parametrize(
    ("seconds_left", "programs"), [(inf, inf), (104, 20), (26, 8), (5.2, 4), (0.1, 1)]
)
def test_a_batch_takes_a_quarter_of_the_time_left_until_it_is_small(seconds_left, programs):
    assert Pace(1.0).programs(seconds_left, targets=1) == pytest.approx(programs)
    assert Pace(0.5).programs(seconds_left, targets=2) == pytest.approx(programs)


def test_a_slower_machine_is_given_fewer_hits():
    slow = Pace()
    slow.note_hits(4, 96)
    assert (Pace().hits(60), slow.hits(60)) == (5, 2)
