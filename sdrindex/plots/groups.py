"""Topics' shares and words' frequencies by group: curves over numbers and dates, and otherwise tables or bars."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from sdrindex.errors import SettingsError, format_parameter
from sdrindex.formatting import format_caption
from sdrindex.plots import colours, timeline
from sdrindex.plots.figure import NotebookFigure
from sdrindex.query.concordance import GroupFrequency
from sdrindex.query.fields import FieldValue
from sdrindex.query.topics import GroupTopic

_MAX_TOPICS = 60
_MAX_UNORDERED_GROUPS = 60
_PANEL_INCHES = 3.0, 1.55


class _TopicShares(NamedTuple):
    names: list[str]
    groups: list[FieldValue]
    values: np.ndarray  # (names, groups)


def plot_topics_by_group(rows: Sequence[GroupTopic], by: str, where: str | None) -> NotebookFigure:
    """Plot each topic's share in each group of `rows`. `by` and `where` appear in the title."""
    names = list(dict.fromkeys(f"{row.topic}  " * (row.topic >= 0) + format_caption(row.label, 34) for row in rows))
    groups = [row.group for row in rows[:: len(names)]]
    series = _TopicShares(names, groups, np.reshape([row.share for row in rows], (len(groups), -1)).T)
    positions = timeline.get_axis_positions(groups)
    figure = _plot_heatmap(series) if positions is None else _plot_small_multiples(series, positions)
    title = f"Topics by {format_caption(by)}: share of the words" + (
        f"\nwhere {format_caption(where, 70)}" if where else ""
    )
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
    if positions is not None and len(positions) < len(groups):
        figure.supxlabel(f"Articles with no {format_caption(by)} are left out.", fontsize=9)
    return figure


def check_topic_count(count: int) -> None:
    """Raise SettingsError if a chart of `count` topics would be unreadable."""
    if count > _MAX_TOPICS:
        raise SettingsError(
            f"a chart holds up to {_MAX_TOPICS} topics, not {count}: ask for fewer with {format_parameter('topn')}"
        )


def _plot_small_multiples(series: _TopicShares, positions: np.ndarray) -> NotebookFigure:
    """Draw one panel per topic over the x `positions`, on one scale, ordered from early topics to late ones."""
    values, positions = series.values[:, np.argsort(positions)], np.sort(positions)
    column_count = min(len(values), 4 if len(values) <= 32 else 5)
    row_count = math.ceil(len(values) / column_count)
    figure = NotebookFigure(max(_PANEL_INCHES[0] * column_count, 7), max(_PANEL_INCHES[1] * row_count + 0.6, 3))
    mean_positions = values @ np.arange(len(positions)) / values.sum(axis=1).clip(1e-9)
    for panel_index, row in enumerate(np.argsort(mean_positions, kind="stable")):
        axes = figure.add_subplot(row_count, column_count, panel_index + 1, ylim=(0, 1.05 * values.max() or 1))
        axes.fill_between(positions, values[row], color=colours.BLUE, alpha=0.25, linewidth=0)
        axes.plot(positions, values[row], color=colours.BLUE, linewidth=1.3)
        axes.set_title(series.names[row], loc="left", fontsize=9.5)
        axes.yaxis.set(major_locator=MaxNLocator(3), major_formatter=PercentFormatter(1, 0))
        axes.tick_params(labelsize=8, labelleft=panel_index % column_count == 0)
        axes.margins(x=0)
        _format_x_axis(axes, positions, 5)
    return figure


def _plot_heatmap(series: _TopicShares) -> NotebookFigure:
    groups = _format_group_labels(series)
    figure = NotebookFigure(4 + 0.36 * max(len(groups), 8), 2 + 0.28 * len(series.names))
    axes = figure.add_subplot()
    axes.imshow(series.values, cmap="Blues", vmin=0, aspect="auto", interpolation="none")
    axes.set_xticks(range(len(groups)), groups, rotation=45, ha="left", rotation_mode="anchor")
    axes.set_yticks(range(len(series.names)), series.names)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    for row, col in np.argwhere(series.values >= 0.005):
        share = series.values[row, col]
        text_colour = "white" if share > 0.55 * series.values.max() else colours.FOREGROUND
        axes.text(col, row, f"{share:.0%}", ha="center", va="center", fontsize=8, color=text_colour, in_layout=False)
    return figure


def _format_group_labels(series: _TopicShares) -> list[str]:
    if len(series.groups) > _MAX_UNORDERED_GROUPS:
        raise SettingsError(
            f"a chart holds up to {_MAX_UNORDERED_GROUPS} groups that are not numbers or dates, "
            f"not {len(series.groups):,}: choose some with {format_parameter('where')}"
        )
    return [format_caption(timeline.format_group(group), 28) for group in series.groups]


def _format_x_axis(axes: Axes, positions: np.ndarray, tick_count: int) -> None:
    """Give the x axis about `tick_count` ticks, of numbers or dates as `positions` are, and add grid lines."""
    if positions.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=tick_count + 2))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    else:
        axes.xaxis.set_major_locator(
            MaxNLocator(tick_count, integer=bool((positions % 1 == 0).all()), steps=[1, 2, 5, 10])
        )
        axes.ticklabel_format(axis="x", useOffset=False)
    axes.grid(axis="y", color=colours.BORDER, linewidth=0.6)
    axes.set_axisbelow(True)


_MAX_BARS = 240
_MAX_MARKED_POINTS = 60  # a curve with more points than this has no markers
_RATE_LABEL = "uses per million words"


def plot_trend(rows: Sequence[GroupFrequency], by: str, where: str | None) -> NotebookFigure:
    """Plot each word's uses per million in each group of `rows`. `by` and `where` appear in the captions."""
    words = list(dict.fromkeys(row.word for row in rows))
    groups = [row.group for row in rows[:: len(words)]]
    rates = np.array([row.per_million for row in rows]).reshape(len(groups), len(words))
    names = [format_caption(word) for word in words]
    present_groups = [group for group in groups if group is not None]
    positions = timeline.get_axis_positions(groups)
    if positions is None:
        figure = NotebookFigure(8, max(3, 1.4 + len(groups) * (0.12 + 0.16 * len(words))))
        _draw_bars(axes := figure.add_subplot(), groups, rates, names)
    else:
        figure = NotebookFigure(9, 5)
        _draw_curves(axes := figure.add_subplot(), positions, rates[: len(present_groups)], names)
        axes.set_xlabel(
            format_caption(by, 70) + " (articles without one are left out)" * (len(present_groups) < len(groups))
        )
    title = format_caption(", ".join(names), 60) + f" by {format_caption(by)}" * (positions is None)
    axes.set_title(title + (f"\nwhere {format_caption(where, 70)}" if where else ""), loc="left")
    axes.set_axisbelow(True)
    if len(words) > 1:
        figure.legend(
            [Patch(color=colour) for colour in colours.SERIES[: len(words)]], names, loc="outside right upper"
        )
    return figure


def _draw_curves(axes: Axes, positions: np.ndarray, rates: np.ndarray, names: list[str]) -> None:
    """Draw each column of `rates`, of shape (groups, words), against `positions`."""
    order = np.argsort(positions)
    for column, colour in zip(rates[order].T, colours.SERIES[: len(names)], strict=True):
        marker = "o" if len(positions) <= _MAX_MARKED_POINTS else ""
        axes.plot(positions[order], column, color=colour, marker=marker, markersize=4, linewidth=1.6, clip_on=False)
    _format_x_axis(axes, positions, 10)
    axes.set_ylim(0, None if rates.any() else 1)
    axes.set_ylabel(_RATE_LABEL)
    axes.yaxis.set_major_formatter(FuncFormatter(_format_thousands))


def _draw_bars(axes: Axes, groups: list[FieldValue], rates: np.ndarray, names: list[str]) -> None:
    """Draw `rates`, of shape (groups, words), as horizontal bars sorted by the first word."""
    if rates.size > _MAX_BARS:
        raise SettingsError(
            f"{rates.size:,} bars cannot be read, and {_MAX_BARS} can: "
            f"keep fewer groups with {format_parameter('where')}"
        )
    order, height = np.argsort(-rates[:, 0], kind="stable"), 0.8 / len(names)
    for index, column in enumerate(rates[order].T):
        positions = np.arange(len(groups)) - 0.4 + (index + 0.5) * height
        axes.barh(positions, column, height, color=colours.SERIES[index])
    labels = [format_caption(timeline.format_group(groups[index])) for index in order]
    axes.set_yticks(range(len(groups)), labels)
    axes.set_ylim(len(groups) - 0.4, -0.6)
    axes.set_xlim(0, None if rates.any() else 1)
    axes.set_xlabel(_RATE_LABEL)
    axes.xaxis.set_major_formatter(FuncFormatter(_format_thousands))
    axes.grid(axis="x", color=colours.BORDER, linewidth=0.6)


def _format_thousands(value: float, _: int) -> str:
    return f"{value:,.10g}"
