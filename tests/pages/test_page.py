import base64
import re
import struct
import subprocess
import sys
import zlib
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightfleet_core.reports.axes import axis_for
from nightfleet_core.reports.elements import (
    Band,
    Bars,
    Dots,
    Headlines,
    Heatmap,
    Lines,
    Marks,
    Section,
    Table,
    Text,
)
from nightfleet_core.reports.html import render
from tests.pages.gallery import NAN, gallery

quick = settings(derandomize=True, deadline=None, max_examples=60)


def body_of(page):
    return ElementTree.fromstring(page[page.index("<body>") : page.index("</html>")])


def drawn(*parts):
    return body_of(render("", "", [Section("", parts)])).find("main")


def having(root, name):
    return [each for each in root.iter() if name in each.get("class", "").split()]


def places(elements, *keys):
    return [tuple(float(each.get(key).rstrip("%")) for key in keys) for each in elements]


def pixels(main):
    address = having(main, "heatmap")[0].find(".//image").get("href")
    png = base64.b64decode(address.partition(",")[2])
    width, height = struct.unpack(">2I", png[16:24])
    lines = zlib.decompressobj().decompress(png[png.index(b"IDAT") + 4 :])
    return np.frombuffer(lines, np.uint8).reshape(height, width + 1)[:, 1:]


def test_a_page_needs_no_script_and_no_other_file():
    page = gallery()
    assert not re.search(r"<script|<link|@import|url\(|https?:", page)
    assert {address[:5] for address in re.findall(r'href="([^"]*)', page)} == {
        "#mark",
        "#dot0",
        "#dot1",
        "data:",
    }
    assert having(body_of(page), "notice")[0].text == "Synthetic data"


def test_drawing_imports_nothing_but_the_standard_library_numpy_and_pydantic():
    code = "import sys, nightfleet_core.reports.html; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "onnxruntime", "matplotlib", "pandas"} & set(loaded)


def test_text_stays_text_wherever_it_stands():
    text = '"\'><i x="1">&amp;'
    ticks = {0: text}
    parts = [
        Text(text),
        Headlines({text: text}),
        Table([text], [[text]]),
        Bars(text, [text], {text: [1]}, text, text),
        Bars(text, [text] * 9, {text: [1] * 9}, text, text),
        Marks(text, [text], {text: [1]}, text),
        Lines(text, [0], {text: [1]}, text, text, ticks, Band(text, [0], [2])),
        Dots(text, {text: [(0, 0)]}, text, text, ticks, ticks),
        Heatmap(text, [[1]], text, text, (0, 1), text),
    ]
    page = render(text, text, [Section(text, parts)], text)
    assert "<i " not in page
    assert [each.text for each in body_of(page).iter("figcaption")] == [text] * 6


def test_half_a_character_does_not_stop_the_page_from_being_saved():
    assert b"gate-?" in render("gate-\udcff", "", []).encode()


def test_bars_start_at_zero_and_a_nan_leaves_its_bar_out():
    bars = having(drawn(Bars("", ["a", "b", "c"], {"s": [50, NAN, 100]}, "", "")), "bar")
    assert places(bars, "y", "height") == [(50, 50), (0, 100)]
    assert [bar.findtext("title") for bar in bars] == ["a\ns: 50", "c\ns: 100"]


def test_a_stack_grows_both_ways_from_zero():
    series = {"s": [20], "t": [-40], "u": [40]}
    bars = having(drawn(Bars("", ["a"], series, "", "", stacked=True)), "bar")
    assert places(bars, "y", "height") == [(40, 20), (60, 40), (0, 40)]


@pytest.mark.parametrize("kind", [Bars, Marks])
def test_each_of_a_hundred_communities_is_named(kind):
    names = [f"community {number}" for number in range(100)]
    labels = ["", ""] if kind is Bars else [""]
    main = drawn(kind("", names, {"s": range(100)}, *labels))
    assert ["".join(item.itertext()) for item in main.find(".//ol")] == names


def test_marks_stand_at_their_values_in_a_shape_for_each_series():
    main = drawn(Marks("", ["a", "b"], {"s": [50, 55], "t": [NAN, 52]}, ""))
    marks = having(main, "rows")[0].findall(".//use")
    assert sorted(places(marks, "x", "y")) == [(0, 25), (40, 75), (100, 75)]
    assert len({mark.get("href") for mark in marks}) == 2


def test_a_nan_breaks_a_line():
    main = drawn(Lines("", [0, 1, 2, 3, 4], {"s": [0, 1, NAN, 3, 4]}, "", ""))
    assert having(main, "line")[0].get("d") == "M0.00,100.00 25.00,75.00M75.00,25.00 100.00,0.00"


def test_a_name_keeps_its_colour_and_shares_it_with_none_of_its_neighbours():
    charts = [
        Bars("", ["x"], {name: [1] for name in names}, "", "") for names in ("ab", "cb", "ca")
    ]
    keys = [item for legend in having(drawn(*charts), "legend") for item in legend]
    looks = {(key.findtext("span"), key.find("svg").get("class")) for key in keys}
    assert looks == {("a", "c0"), ("b", "c1"), ("c", "c2")}


def test_a_heatmap_clips_to_its_scale_and_leaves_a_nan_blank():
    main = drawn(Heatmap("", [[-1, 2, NAN], [4, 6, 9]], "", "", (2, 6), ""))
    assert pixels(main).tolist() == [[0, 0, 32], [16, 31, 31]]


def test_a_large_heatmap_is_averaged_and_stays_small():
    values = np.random.default_rng(0).uniform(size=(800, 800))
    values[:2, :2] = [[0, 0], [NAN, 0.75]]
    page = render("", "", [Section("", [Heatmap("", values, "", "", (0, 1), "")])])
    assert len(page) < 200_000
    assert pixels(body_of(page))[0, 0] == 8


def test_dots_that_would_hide_each_other_are_drawn_once():
    main = drawn(Dots("", {"s": [(0, 0), (1, 1)] * 5000}, "", ""))
    assert places(having(main, "plot")[0].iter("use"), "x", "y") == [(0, 100), (100, 0)]


def test_a_chart_without_values_says_so():
    charts = [
        Bars("", [], {}, "", ""),
        Marks("", ["a"], {"s": [NAN]}, ""),
        Lines("", [], {"s": []}, "", ""),
        Lines("", [1], {}, "", ""),
        Dots("", {"s": []}, "", ""),
        Heatmap("", [], "", "", (0, 1), ""),
    ]
    assert len(having(drawn(*charts), "empty")) == len(charts)


def test_only_columns_of_figures_align_right():
    main = drawn(Table(["id", "error", "note"], [["1", "-0.5", "2"], ["2", "", "none"]]))
    assert [cell.text for cell in having(main.find(".//thead"), "figure")] == ["error"]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([50.7, 56.6], "50 51 52 53 54 55 56 57"),
        ([0.1, 0.3], "0.10 0.15 0.20 0.25 0.30"),
        ([0, 2], "0 1 2"),
        ([0, 0], "0 1"),
        ([-9000, 26000], "-10k 0 10k 20k 30k"),
    ],
)
def test_ticks_are_round(values, labels):
    assert " ".join(axis_for(values).ticks.values()) == labels


@quick
@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=4), st.booleans())
def test_a_scale_holds_its_values_under_a_few_distinct_labels(values, tight):
    scale = axis_for(values, tight=tight)
    assert all(-0.01 <= scale.across(value) <= 100.01 for value in [*values, *scale.ticks])
    assert 2 <= len(scale.ticks) <= 8
    assert all(a != b for a, b in pairwise(scale.ticks.values()))


@quick
@given(st.lists(st.tuples(st.floats(), st.floats()), max_size=5), st.booleans())
@pytest.mark.filterwarnings("error")
def test_any_numbers_are_drawn_inside_the_plot(points, stacked):
    xs, ys = [x for x, _ in points], [y for _, y in points]
    names, series = ["a"] * len(points), {"s": xs, "t": ys}
    main = drawn(
        Bars("", names, series, "", "", stacked),
        Marks("", names, series, ""),
        Lines("", xs, series, "", "", band=Band("b", xs, ys)),
        Dots("", {"s": points}, "", ""),
        Heatmap("", points, "", "", (0, 0), ""),
    )
    values = [value for each in main.iter() for value in each.attrib.values()]
    assert all(-0.01 <= float(value[:-1]) <= 100.01 for value in values if value.endswith("%"))
    assert not any("nan" in path.get("d") for path in main.iter("path"))
