import re
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from sdrindex import Fingerprint
from sdrindex.errors import MapMismatchError, SettingsError
from sdrindex.plots.terminal import draw_fingerprint
from sdrindex.query.grid import Grid, Region

UNSAFE_TEXT = '</text><script>"$\\frac{$&\x1b[2J\x00\n'
GRID_WIDTH = 90
GRID = Grid(
    "map",
    GRID_WIDTH**2,
    GRID_WIDTH,
    GRID_WIDTH,
    ["cat"] * GRID_WIDTH**2,
    [Region("cat", 0, 0, list(range(GRID_WIDTH**2)))],
    list(range(GRID_WIDTH**2)),
)
BITS = np.sort(np.random.default_rng(0).choice(GRID_WIDTH**2, 300, replace=False))
SCATTERED = Fingerprint(BITS, GRID_WIDTH**2, "map")


def parse_marked_cells(drawing):
    """The cells that a drawing marks, read back from its characters."""
    halves = {"▀": [0], "▄": [1], "█": [0, 1]}
    dots = [(0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1), (3, 0), (3, 1)]  # in Unicode's order
    for y, line in enumerate(re.findall("│(.*)│", drawing)):
        for x, character in enumerate(line):
            yield from ((2 * y + down) * GRID_WIDTH + x for down in halves.get(character, ()))
            if "\u2800" <= character <= "\u28ff":
                raised = (dot for bit, dot in enumerate(dots) if ord(character) >> bit & 1)
                yield from ((4 * y + down) * GRID_WIDTH + 2 * x + right for down, right in raised)


@pytest.mark.parametrize("width", [47, 80, 92, 200])
def test_every_bit_is_drawn_in_its_cell(width):
    assert sorted(parse_marked_cells(draw_fingerprint(GRID, SCATTERED, width, False))) == BITS.tolist()


@pytest.mark.parametrize("width", [10, 11, 29, 30, 46, 91, 92])
def test_a_drawing_fits_its_width(sample, width):
    for drawing in (draw_fingerprint(GRID, SCATTERED, width, False), sample.draw("apple", width, False)):
        assert max(map(len, drawing.splitlines())) <= width
        assert len({len(line) for line in drawing.splitlines() if line[0] in "┌│└"}) == 1


def test_main_regions_are_lettered_and_named(sample):
    drawing, legend = sample.draw("apple", 80, False).split("┘")
    letters = re.findall(r"^([A-Z]) +\d+  \w+", legend, re.MULTILINE)
    assert letters
    assert sorted(re.findall("[A-Z]", drawing)) == letters
    assert drawing.count("██") == len(sample.fingerprint("apple"))


def test_colour_needs_a_terminal_and_yields_to_no_color(sample, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: False)
    plain = sample.draw("apple", 80)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    coloured = sample.draw("apple", 80)
    assert coloured != plain == re.sub("\x1b\\[[0-9;]*m", "", coloured)
    monkeypatch.setenv("NO_COLOR", "1")
    assert sample.draw("apple", 80) == plain


def test_a_label_is_escaped_and_truncated():
    assert draw_fingerprint(replace(GRID, labels=[UNSAFE_TEXT] * GRID.size), SCATTERED, 80, False).endswith(
        r"\x1b[2J\x00\n"
    )
    assert draw_fingerprint(replace(GRID, labels=["猫" * 30] * GRID.size), SCATTERED, 20, False).endswith(
        " 猫猫猫猫猫猫…"
    )


def test_an_empty_fingerprint_draws_and_a_foreign_one_does_not(sample):
    assert draw_fingerprint(GRID, SCATTERED - SCATTERED, 80, False).endswith("\n0 of 8,100 bits")
    with pytest.raises(MapMismatchError):
        sample.draw(SCATTERED)
    with pytest.raises(SettingsError, match="10 or more"):
        sample.draw("apple", 3)


@pytest.mark.parametrize("name", [UNSAFE_TEXT, UNSAFE_TEXT[::-1]])
def test_the_notebook_picture_has_every_bit_and_keeps_words_as_text(name):
    root = ElementTree.fromstring(replace(SCATTERED, words=(name,))._repr_svg_())
    cells = re.findall(r"M(\d+) (\d+)", root.find(".//{*}path").get("d"))
    assert [int(row) * GRID_WIDTH + int(col) for col, row in cells] == BITS.tolist()
    assert root.find(".//{*}script") is None
    assert root.find("{*}text").text.endswith(": 300 of 8,100 bits")
