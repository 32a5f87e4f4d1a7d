import re

import pytest

from nightfleet_core.reports.elements import Bars, Heatmap, Lines, Marks, Section, Table
from nightfleet_core.reports.html import draw_sections


def drawn(part):
    return draw_sections([Section("", [part])])[0]


def test_a_slight_gap_looks_slight_and_a_lone_night_stands_in_the_middle():
    chart = Lines("", [0], {"a": [42.39], "b": [42.36]}, "", "", {0: "run 1"}, least_span=0.1)
    ticks = [float(each) for each in re.findall(r">(\d[\d.]+)</text>", drawn(chart))]
    assert max(ticks) - min(ticks) >= 4
    assert 'x="50%"' in drawn(chart)


@pytest.mark.parametrize(
    ("chart", "top"),
    [
        (Lines("", [0, 1], {"a": [98.0, 99.5]}, "", "right, %", {0: "x"}, least_span=0.1), 100),
        (Lines("", [0, 1], {"a": [100, 100]}, "", "right, %", {0: "x"}), 100),
        (Marks("", ["x"], {"a": [96]}, "accuracy (%)"), 100),
        (Bars("", ["x"], {"a": [60.001], "b": [40]}, "", "% of days", stacked=True), 100),
        (Lines("", [0, 1], {"a": [20, 140]}, "", "MAPE %", {0: "x"}), 140),
        (Lines("", [0, 1], {"a": [100, 100]}, "", "error", {0: "x"}), 110),
    ],
)
def test_an_axis_of_percentages_ends_at_100_unless_the_values_go_beyond(chart, top):
    assert max(map(float, re.findall(r">(\d[\d.]*)</text>", drawn(chart)))) == top


def test_a_heat_map_names_its_rows_and_columns_or_every_nth_of_many():
    def names(count):
        chart = Heatmap(
            "", [[0] * count] * count, "", "", (0, 1), "", (), [f"<{n}" for n in range(count)]
        )
        return re.findall(r'--at:([\d.]+)%">&lt;(\d+)<', drawn(chart))

    assert names(2) == [("25", "0"), ("75", "1")] * 2
    assert [name for _, name in names(80)] == [str(n) for n in range(0, 80, 5)] * 2


def test_only_a_table_with_sentences_is_stacked_on_a_phone():
    stacked = drawn(Table(["subject", "what"], [["a", "It is far below. " * 3]]))
    assert 'class="sentences"' in stacked and 'data-label="what"' in stacked
    assert "sentences" not in drawn(Table(["day", "error"], [["Monday", "1.5"]]))
