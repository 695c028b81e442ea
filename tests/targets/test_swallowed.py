import pytest

from dtfuzz.targets.private.swallowed import if_possible, take_swallowed


def look_up(key):
    return {}[key]


def test_errors_are_counted_by_cause_and_taken_once():
    take_swallowed()
    for key in "ab":
        with if_possible():
            look_up(key)
    with if_possible():
        pass
    assert take_swallowed() == {"KeyError in test_swallowed.py:look_up": 2}
    assert not take_swallowed()


def test_an_interrupt_is_not_swallowed():
    with pytest.raises(KeyboardInterrupt), if_possible():
        raise KeyboardInterrupt
