"""A fingerprint drawn with characters."""

import os
import shutil
import sys
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
from wcwidth import wcswidth

from sdrindex.errors import SettingsError
from sdrindex.fingerprint import Fingerprint
from sdrindex.formatting import escape_unprintable, truncate_text
from sdrindex.plots.colours import TERMINAL
from sdrindex.query.grid import Grid, Region, find_main_regions

_MIN_WIDTH = 10  # columns
_MAX_SQUARE_GRID_WIDTH = 32  # cells; beyond this, a line for each row would not fit a screen


class _BlockFont(NamedTuple):
    """Characters that each show a rectangular block of dots."""

    dot_masks: np.ndarray  # (block height, block width): each dot's bit in the index of a character
    characters: list[str]


_SQUARES = _BlockFont(np.array([[1]]), ["  ", "██"])
_HALF_BLOCKS = _BlockFont(np.array([[1], [2]]), list(" ▀▄█"))
_BRAILLE = _BlockFont(np.array([[1, 8], [2, 16], [4, 32], [64, 128]]), [" ", *map(chr, range(0x2801, 0x2900))])


def draw_fingerprint(grid: Grid, fingerprint: Fingerprint, width: int | None = None, colour: bool | None = None) -> str:
    """Draw the bits of `fingerprint` on `grid` in at most `width` columns, with a legend of its main regions.

    `width` defaults to the terminal's, and `colour` to whether stdout is a terminal that shows it.
    """
    fingerprint.check_map(grid.map)
    if width is None:
        width = max(shutil.get_terminal_size().columns, _MIN_WIDTH)
    if width < _MIN_WIDTH:
        raise SettingsError(f"cannot draw in {width} columns: give a width of {_MIN_WIDTH} or more")
    if colour is None:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def apply_colour(text: str, region_index: int) -> str:
        return f"\x1b[38;5;{TERMINAL[region_index]}m{text}\x1b[0m" if colour and region_index >= 0 else text

    regions, inner_width = find_main_regions(grid, fingerprint.bits, len(TERMINAL)), width - 2
    if grid.width <= min(_MAX_SQUARE_GRID_WIDTH, inner_width // 2):
        font = _SQUARES
    else:
        font = _HALF_BLOCKS if grid.width <= inner_width else _BRAILLE
    characters, region_indices = _rasterise_bits(grid, fingerprint.bits, regions, font, inner_width)
    border = "─" * characters.shape[1] * len(font.characters[0])
    rows = (
        "".join(map(apply_colour, *row, strict=True))
        for row in zip(characters.tolist(), region_indices.tolist(), strict=True)
    )
    lines = [f"┌{border}┐", *(f"│{row}│" for row in rows), f"└{border}┘"]
    lines.append(truncate_text(f"{len(fingerprint):,} of {grid.size:,} bits", width))
    digit_count = max((len(str(len(region.clusters))) for region in regions), default=0)
    for region_index, region in enumerate(regions):
        legend = truncate_text(f" {len(region.clusters):>{digit_count}}  {escape_unprintable(region.label)}", width - 1)
        while wcswidth(legend) >= width:  # East Asian characters take two columns
            legend = truncate_text(legend, len(legend) - 1)
        lines.append(apply_colour(ascii_uppercase[region_index], region_index) + legend.rstrip())
    return "\n".join(lines)


def _rasterise_bits(
    grid: Grid, bits: np.ndarray, regions: list[Region], font: _BlockFont, max_width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the characters that show `bits` and a letter for each of `regions`, and each one's region index or -1."""
    block_height, block_width = font.dot_masks.shape
    dot_width = min(grid.width, max_width * block_width)  # with fewer dots than cells, adjacent cells share a dot

    def locate_dots(clusters: np.ndarray | list[int]) -> np.ndarray:
        return np.array([coordinates * dot_width // grid.width for coordinates in grid.locate_clusters(clusters)])

    shape = ((grid.height - 1) * dot_width // grid.width // block_height + 1, -(-dot_width // block_width))
    masks, region_indices = np.zeros(shape, np.int64), np.full(shape, -1)
    rows, cols = locate_dots(bits)
    dot_masks = font.dot_masks[rows % block_height, cols % block_width]
    np.bitwise_or.at(masks, (rows // block_height, cols // block_width), dot_masks)
    characters, is_blank = np.array(font.characters)[masks], masks == 0
    for region_index, region in enumerate(regions):
        rows, cols = locate_dots(region.clusters)
        region_indices[rows // block_height, cols // block_width] = region_index
        # The letter takes the nearest blank, so that it hides no bit.
        if len(blanks := np.argwhere(is_blank)):
            label_dot = np.array([region.row, region.col]) * dot_width // grid.width
            nearest = tuple(blanks[np.square(blanks * font.dot_masks.shape - label_dot).sum(axis=1).argmin()])
            characters[nearest] = ascii_uppercase[region_index].ljust(len(font.characters[0]))
            region_indices[nearest], is_blank[nearest] = region_index, False
    return characters, region_indices
