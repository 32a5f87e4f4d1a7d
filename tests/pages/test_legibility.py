import re

from nightfleet_core.reports.elements import Lines, Section, Table
from nightfleet_core.reports.html import draw_sections


def drawn(part):
    return draw_sections([Section("", [part])])[0]


def test_a_slight_gap_looks_slight_and_a_lone_night_stands_in_the_middle():
    chart = Lines("", [0], {"a": [42.39], "b": [42.36]}, "", "", {0: "run 1"}, least_span=0.1)
    ticks = [float(each) for each in re.findall(r">(\d[\d.]+)</text>", drawn(chart))]
    assert max(ticks) - min(ticks) >= 4
    assert 'x="50%"' in drawn(chart)


def test_only_a_table_with_sentences_is_stacked_on_a_phone():
    stacked = drawn(Table(["subject", "what"], [["a", "It is far below. " * 3]]))
    assert 'class="sentences"' in stacked and 'data-label="what"' in stacked
    assert "sentences" not in drawn(Table(["day", "error"], [["Monday", "1.5"]]))
