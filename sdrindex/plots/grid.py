"""Plots on the map's grid: fingerprints, senses, regions and topics."""

from collections.abc import Sequence
from itertools import cycle, product
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import PercentFormatter
from scipy import ndimage

from sdrindex.fingerprint import Fingerprint
from sdrindex.formatting import format_caption, format_count
from sdrindex.plots import colours
from sdrindex.plots.figure import NotebookFigure, position_labels
from sdrindex.query.grid import Grid, Region, find_main_regions
from sdrindex.query.topics import Topic

_INCHES = 7.0
_LEGEND_LINE_INCHES = 0.23
_LABELLED_REGION_COUNT = 8
_MAX_COARSE_GRID_WIDTH = 40  # a grid's columns
_MARKERS = "soD^vP"  # so that colour is never the only difference


class BitLayer(NamedTuple):
    """A set of bits that is drawn with one colour and marker."""

    name: str
    bits: np.ndarray
    colour: str
    marker: str


def plot_fingerprint(grid: Grid, name: str, fingerprint: Fingerprint) -> NotebookFigure:
    """Mark the bits of `fingerprint` on `grid`, titled `name`, and label its main regions."""
    title = f"{format_caption(name)}: {len(fingerprint):,} of {grid.size:,} bits"
    layers = [BitLayer(name, fingerprint.bits, colours.BLUE, "s")]
    return _plot_layers(grid, title, layers, find_main_regions(grid, fingerprint.bits, _LABELLED_REGION_COUNT))


def plot_overlay(grid: Grid, names: Sequence[str], first: Fingerprint, second: Fingerprint) -> NotebookFigure:
    """Mark on `grid` the bits that only `first` has, that only `second` has, and that both have."""
    first_name, second_name = (format_caption(name, 22) for name in names)
    layers = [
        BitLayer(f"only {first_name}", (first - second).bits, colours.SKY, "s"),
        BitLayer(f"only {second_name}", (second - first).bits, colours.ORANGE, "o"),
        BitLayer("both", (first & second).bits, colours.BLACK, "D"),
    ]
    title = f"{first_name} and {second_name}: {first.overlap(second):,} shared bits"
    return _plot_layers(grid, title, layers, find_main_regions(grid, (first | second).bits, _LABELLED_REGION_COUNT + 2))


def plot_senses(grid: Grid, word: str, senses: Sequence[tuple[str, np.ndarray]]) -> NotebookFigure:
    """Mark on `grid` each of the `senses` of `word`, given as (label, bits), in its own colour."""
    styles = zip(cycle(colours.SERIES), cycle(_MARKERS))
    layers = [BitLayer(label, np.asarray(bits, np.int64), *next(styles)) for label, bits in senses]
    regions_per_sense = max(1, (_LABELLED_REGION_COUNT + 2) // max(len(layers), 2))
    regions = {
        region.label: region
        for layer in layers
        for region in find_main_regions(grid, layer.bits, regions_per_sense)[::-1]
    }
    title = f"{format_caption(word)}: {format_count(len(layers), 'sense')}"
    return _plot_layers(grid, title, layers, list(regions.values()), legend=True)


def plot_map(grid: Grid) -> NotebookFigure:
    """Fill and label every region of `grid`."""
    figure, axes = _create_grid_axes(grid, f"The map: {grid.size:,} clusters in {len(grid.regions)} regions", 9.0, 0)
    region_indices = _get_region_indices(grid)
    tints = [1 - 0.3 * (1 - np.array(to_rgb(colour))) for colour in colours.SERIES if colour != colours.BLACK]
    palette = np.array([*(tints[index] for index in _colour_regions(region_indices, len(tints))), (1, 1, 1)])
    axes.imshow(palette[region_indices], interpolation="none")
    axes.add_collection(
        LineCollection(_find_borders(region_indices), colors="white", linewidths=1.5, capstyle="projecting")
    )
    figure.freeze_layout()
    position_labels(axes, _add_region_labels(axes, grid.regions, background=False))
    return figure


def _plot_layers(
    grid: Grid, title: str, layers: list[BitLayer], regions: list[Region], legend: bool = False
) -> NotebookFigure:
    """Draw `layers` of markers on `grid`, and label `regions`."""
    legend = legend or len(layers) > 1
    figure, axes = _create_grid_axes(grid, title, _INCHES, len(layers) * legend)
    axes.set_facecolor(colours.BACKGROUND)
    axes.add_collection(
        LineCollection(_find_borders(_get_region_indices(grid)), colors=colours.BORDER, linewidths=0.6, zorder=1)
    )
    if legend:
        handles = [Line2D([], [], linestyle="", marker=layer.marker, color=layer.colour) for layer in layers]
        names = [f"{format_caption(layer.name, 60)} ({len(layer.bits):,} bits)" for layer in layers]
        figure.legend(handles, names, loc="outside lower left", handletextpad=0.2)
    figure.freeze_layout()
    cell = axes.get_window_extent().width / grid.width * 72 / figure.dpi  # points
    is_coarse = grid.width <= _MAX_COARSE_GRID_WIDTH
    points = [np.stack(grid.locate_clusters(layer.bits)[::-1], axis=1) for layer in layers]
    for layer, (x, y) in zip(layers, map(np.transpose, points), strict=True):
        side = cell * {"s": 0.9, "D": 0.8}.get(layer.marker, 1.0) * (0.55 if is_coarse else 1)
        axes.scatter(x, y, s=side**2, marker=layer.marker, color=layer.colour, linewidths=0, zorder=3)
    # A large marker counts as several points, so that a label keeps off the whole of it.
    offsets = np.array(list(product((-0.3, 0, 0.3), repeat=2)) if is_coarse else [(0, 0)])
    position_labels(
        axes,
        _add_region_labels(axes, regions, background=True),
        (np.concatenate(points)[:, None] + offsets).reshape(-1, 2),
    )
    return figure


def _create_grid_axes(grid: Grid, title: str, inches: float, legend_lines: int) -> tuple[NotebookFigure, Axes]:
    """Return a figure `inches` wide with empty axes whose unit is one cell of `grid`."""
    figure = NotebookFigure(
        inches, inches * grid.height / grid.width + 0.3 + 0.15 * bool(legend_lines) + _LEGEND_LINE_INCHES * legend_lines
    )
    axes = figure.add_subplot(aspect="equal", xticks=[], yticks=[])
    axes.set(xlim=(-0.5, grid.width - 0.5), ylim=(grid.height - 0.5, -0.5))
    axes.spines[:].set_visible(False)
    axes.set_title(title, loc="left", fontweight="bold")
    return figure, axes


def _add_region_labels(axes: Axes, regions: Sequence[Region], background: bool) -> list[Text]:
    # A box, since a stroke around the letters would turn them into paths in an SVG file.
    """Add a centred label for each of `regions`, on a translucent box if `background`."""
    box = (
        {"boxstyle": "round,pad=0.15", "facecolor": colours.BACKGROUND, "alpha": 0.75, "linewidth": 0}
        if background
        else None
    )
    lines = ["\n".join(format_caption(word, 20) for word in region.label.split(", ")) for region in regions]
    return [
        axes.text(region.col, region.row, text, ha="center", va="center", bbox=box, zorder=4)
        for region, text in zip(regions, lines, strict=True)
        if text
    ]


def _get_region_indices(grid: Grid) -> np.ndarray:
    """Return each cell's region index, of shape (height, width); -1 for a cell with no cluster."""
    region_indices = np.full((grid.height, grid.width), -1)
    for region_index, region in enumerate(grid.regions):
        region_indices[grid.locate_clusters(region.clusters)] = region_index
    return region_indices


def _find_borders(region_indices: np.ndarray) -> list[list[tuple[float, float]]]:
    """Return the line segments between adjacent cells of different regions."""
    vertical = [[(x + 0.5, y - 0.5), (x + 0.5, y + 0.5)] for y, x in np.argwhere(np.diff(region_indices, axis=1))]
    return vertical + [
        [(x - 0.5, y + 0.5), (x + 0.5, y + 0.5)] for y, x in np.argwhere(np.diff(region_indices, axis=0))
    ]


def _colour_regions(region_indices: np.ndarray, colour_count: int) -> list[int]:
    """Colour regions greedily: each takes the least used of `colour_count` colours that no neighbour has."""
    is_adjacent = np.zeros((region_indices.max() + 2,) * 2, bool)
    is_adjacent[region_indices[1:], region_indices[:-1]] = is_adjacent[
        region_indices[:, 1:], region_indices[:, :-1]
    ] = True
    is_adjacent |= is_adjacent.T
    colour_indices: list[int] = []
    for region in range(region_indices.max() + 1):
        adjacent_colours = [colour for other, colour in enumerate(colour_indices) if is_adjacent[region, other]]
        colour_indices.append(
            min(
                (adjacent_colours.count(colour), colour_indices.count(colour), colour) for colour in range(colour_count)
            )[2]
        )
    return colour_indices


_DENSITY_BANDWIDTH = 1 / 25  # of the grid's width: a topic is labelled where its smoothed cells are densest


def plot_topic_map(topics: Sequence[Topic], cells: Sequence[int], width: int, where: str | None) -> NotebookFigure:
    """Colour a grid `width` cells wide by `cells` (their topics row by row, or -1), beside the `topics`' shares."""
    cell_topics = np.pad(cells, (0, -len(cells) % width), constant_values=-1).reshape(-1, width)
    palette = np.concatenate([colormaps[name](np.arange(20)) for name in ("tab20", "tab20b", "tab20c")])
    palette[:20] = palette[[*range(0, 20, 2), *range(1, 20, 2)]]  # the strong colours first
    topic_count = sum(topic.topic >= 0 for topic in topics)
    palette = np.vstack([np.resize(palette, (topic_count, 4)), colormaps["Greys"](0.25)])  # the last is for unassigned
    figure = NotebookFigure(_INCHES + 5.5, max(_INCHES, 0.2 * len(topics)) + 0.4)
    grid_axes, bar_axes = figure.subplots(1, 2, width_ratios=(_INCHES, 2))
    grid_axes.imshow(np.where(cell_topics[..., None] < 0, 1, palette[cell_topics]), interpolation="none")
    grid_axes.set_axis_off()
    title = f"{topic_count} topics on the map" + (f"\nwhere {format_caption(where, 70)}" if where else "")
    grid_axes.set_title(title, loc="left", fontweight="bold")

    bar_axes.barh(range(len(topics)), [topic.share for topic in topics], color=palette[: len(topics)])
    tick_labels = [format_caption(topic.label, 36) + f"  {topic.topic:2}" * (topic.topic >= 0) for topic in topics]
    bar_axes.set_yticks(range(len(topics)), tick_labels)
    bar_axes.set(ylim=(max(len(topics), 12) - 0.5, -0.5), xlabel="share of the words")
    bar_axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    bar_axes.tick_params(axis="y", length=0)

    figure.freeze_layout()
    box = {"boxstyle": "round,pad=0.2", "facecolor": colours.BACKGROUND, "alpha": 0.85, "linewidth": 0}
    names = []
    for topic in topics[:topic_count]:
        if (is_topic := cell_topics == topic.topic).any():
            density = ndimage.gaussian_filter(is_topic.astype(float), _DENSITY_BANDWIDTH * width, mode="constant")
            row, col = divmod(int((density * is_topic).argmax()), width)
            text = f"{topic.topic} {format_caption(''.join(topic.words[:1]), 16)}"
            names.append(grid_axes.text(col, row, text, ha="center", va="center", fontsize=9, bbox=box))
    position_labels(grid_axes, names)
    return figure
