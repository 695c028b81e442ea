from itertools import combinations, product

from dtfuzz.generate.sweep.covering import Row, cover

ROW = Row((("op",), tuple("ab"), tuple("cdefg"), tuple("hij"), tuple("klmn")))


def combined(cells, strength):
    return {picks for cell in cells for picks in combinations(cell[1:], strength)}


def test_each_level_covers_one_more_axis_at_a_time_with_few_cells():
    everything, taken = list(product(*ROW.axes)), []
    for level, most in ((1, 5), (2, 32), (3, 100)):
        taken += cover(ROW, level, lambda _: True)
        assert combined(taken, level) == combined(everything, level)
        assert len(set(taken)) == len(taken) <= most


def test_a_value_is_still_covered_where_it_is_accepted_only_with_the_plainest_others():
    def accepts(picks):
        return picks[2] != "g" or picks == ("op", "a", "g", "h", "k")

    assert ("op", "a", "g", "h", "k") in cover(ROW, 1, accepts)
