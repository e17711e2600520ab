"""The scores of a sweep against the setting that it varied."""

import math
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import cycle, takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

import orjson
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sdrindex.errors import InputError, SettingsError, format_call, format_parameter
from sdrindex.evaluation.scoring import MEAN_TEST_SET
from sdrindex.formatting import format_caption
from sdrindex.plots import colours
from sdrindex.plots.figure import NotebookFigure

MAX_CURVES = 24
MAX_VALUES = 100  # of the setting along the axis
MAX_PANELS = 30
SweepRecord = Mapping[str, Any]
Curve = tuple[str, str]  # its other settings, and its vectors
Panel = dict[Curve, dict[str, list[float]]]  # each curve's scores at each value along the axis

_STRING_FIELDS = ("vectors", "task", "test_set", "metric")
_METRIC_LABELS = {"spearman": "Spearman correlation"}
_MIN_LOG_SCALE_RATIO = 8  # the ratio of the largest value to the smallest


def read_sweep_records(source: str | os.PathLike[str] | Iterable[Any]) -> list[SweepRecord]:
    """Validate and return the records of `Index.sweep`, or read them from the JSON file `source` ("-" is stdin)."""
    name = "the sweep"
    records: Any = source
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        try:
            records = orjson.loads(
                (sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()).decode("utf-8-sig")
            )
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "it is not JSON in UTF-8"
            raise InputError(f"cannot read {name} ({cause}): give the JSON output of {format_call('sweep')}") from None
    rows = list(records) if isinstance(records, Iterable) else []
    if not rows or not all(map(_is_record, rows)):
        raise InputError(f"{name} is not a list of scores: give the JSON output of {format_call('sweep')}")
    return rows


def plot_sweep(records: list[SweepRecord], x: str | None, test_set: str | None) -> NotebookFigure:
    """Plot the scores on `test_set` against the setting `x`: a panel per metric, and a curve per other setting."""
    records = _select_test_set(records, test_set or MEAN_TEST_SET)
    panels: dict[tuple[str, str, str], Panel] = defaultdict(lambda: defaultdict(dict))
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for x_setting, other_settings, series in _split_by_x_setting(records, x and x.replace("-", "_")):
        for record in series:
            curve = (
                ", ".join(f"{name} {_format_value(record.get(name))}" for name in other_settings),
                record["vectors"],
            )
            values[x_setting][text := _format_value(record.get(x_setting))] = record.get(x_setting)
            panels[x_setting, record["task"], record["metric"]][curve].setdefault(text, []).append(record["score"])
    styles = _assign_styles(list(dict.fromkeys(curve for panel in panels.values() for curve in panel)))
    if len(styles) > MAX_CURVES or max(map(len, values.values())) > MAX_VALUES or len(panels) > MAX_PANELS:
        raise InputError(
            f"a plot holds at most {MAX_CURVES} curves of {MAX_VALUES} points in {MAX_PANELS} panels: "
            f"sweep fewer settings at once, or choose one with {format_parameter('x')}"
        )

    column_count = min(len(panels), 2 if len(panels) <= 4 else 3)
    row_count, legend_lines = -(-len(panels) // column_count), -(-len(styles) // column_count)
    figure = NotebookFigure(2 + 4 * column_count, 3.6 * row_count + 0.23 * legend_lines + 0.2)
    test_set_label = "mean of the test sets" if records[0]["test_set"] == MEAN_TEST_SET else records[0]["test_set"]
    shared_axes: dict[tuple[str, str], Axes] = {}
    for index, ((x_setting, task, metric), panel) in enumerate(panels.items(), 1):
        # On one scale, the panels show which setting matters.
        axes = figure.add_subplot(row_count, column_count, index, sharey=shared_axes.get((task, metric)))
        shared_axes.setdefault((task, metric), axes)
        _draw_panel(axes, values[x_setting], panel, styles)
        axes.set_title(format_caption(f"{task}: {test_set_label}", 36), loc="left", fontweight="bold")
        axes.set(
            xlabel=format_caption(x_setting.replace("_", " ")),
            ylabel=format_caption(_METRIC_LABELS.get(metric, metric)),
        )
    handles = [Line2D([], [], **style) for style in styles.values()]
    labels = [format_caption(": ".join(filter(None, curve[::-1])), 55) for curve in styles]
    figure.legend(handles, labels, loc="outside lower left", ncols=column_count, handlelength=3)
    return figure


def _split_by_x_setting(records: list[SweepRecord], x: str | None) -> list[tuple[str, list[str], list[SweepRecord]]]:
    """Return (setting on the x axis, other settings that vary, records): one, or one per separately swept setting."""
    # A record's settings come before its `vectors`.
    names = list(dict.fromkeys(name for record in records for name in takewhile("vectors".__ne__, record)))
    if not names:
        raise InputError(f"the scores name no setting: give the output of {format_call('sweep')}, not of evaluate")
    if x and x not in names:
        raise SettingsError(f"the sweep did not vary {x!r}: give one of {', '.join(names)}")
    records_by_setting = {name: [record for record in records if record.get(name) is not None] for name in names}
    if all(records_by_setting.values()) and all(
        sum(record.get(name) is not None for name in names) == 1 for record in records
    ):
        return [(name, [], records_by_setting[name]) for name in ([x] if x else names)]
    values = {
        name: list({_format_value(record.get(name)): record.get(name) for record in records}.values()) for name in names
    }
    x_setting = x or max(names, key=lambda name: _rank_axis_candidate(values[name]))
    return [(x_setting, [name for name in names if name != x_setting and len(values[name]) > 1], records)]


def _draw_panel(axes: Axes, values: dict[str, Any], panel: Panel, styles: dict[Curve, Any]) -> None:
    """Draw the curves of `panel` on `axes`. `values` maps each tick label to its value of the x setting."""
    numeric = all(map(_is_number, values.values()))
    positions = values if numeric else {text: position for position, text in enumerate(values)}
    for index, (curve, scores) in enumerate(panel.items()):
        points = sorted((positions[text], fmean(repeats)) for text, repeats in scores.items())
        if numeric:
            axes.plot(*zip(*points, strict=True), **styles[curve])
        else:  # nothing lies between two names, so no line joins them
            offset = (index - (len(panel) - 1) / 2) * min(0.08, 0.6 / len(panel))
            axes.plot(*zip(*((x + offset, y) for x, y in points), strict=True), **styles[curve] | {"linestyle": ""})
    low, high = min(positions.values()), max(positions.values())
    if not numeric:
        axes.set_xlim(-0.5, high + 0.5)
    elif (
        low > 0
        and high >= _MIN_LOG_SCALE_RATIO * low
        and sorted(positions.values())[len(positions) // 2] < (low + high) * 0.4
    ):
        axes.set_xscale("log")
        axes.minorticks_off()
    is_crowded = sum(len(text) + 2 for text in positions) > 50
    axes.set_xticks(
        list(positions.values()), [format_caption(text, 20) for text in positions], rotation=90 * is_crowded
    )
    axes.grid(axis="y", color=colours.BORDER, linewidth=0.6)


def _assign_styles(curves: list[Curve]) -> dict[Curve, dict[str, Any]]:
    """Return line properties for `curves`: colour and marker by settings, and dashes for a second kind of vectors."""
    settings, kinds = (list(dict.fromkeys(column)) for column in zip(*curves, strict=True))
    by_kind = len(settings) == 1
    markers = zip(cycle(colours.SERIES[:-1]), cycle("osD^vP"))
    marker_by_key = dict(zip(kinds if by_kind else settings, markers, strict=False))
    styles = {}
    for setting, kind in curves:
        colour, shape = marker_by_key[kind if by_kind else setting]
        dashed = {"linestyle": "--", "markerfacecolor": "white"} if kinds.index(kind) else {}
        styles[setting, kind] = {"color": colour, "marker": shape, **dashed}
    return styles


def _select_test_set(records: list[SweepRecord], test_set: str) -> list[SweepRecord]:
    """Return the `records` that have a score on `test_set`, or raise SettingsError."""
    scored = [record for record in records if record["score"] is not None]
    if selected := [record for record in scored if record["test_set"].casefold() == test_set.casefold()]:
        return selected
    test_sets = dict.fromkeys(record["test_set"] for record in scored)
    if test_set == MEAN_TEST_SET and len(test_sets) == 1:
        return scored
    raise SettingsError(
        f"the sweep has no scores on {test_set!r}: "
        f"give {format_parameter('test_set')} with one of: {', '.join(test_sets)}"
    )


def _rank_axis_candidate(values: list[Any]) -> tuple[bool, int]:
    """Return a sort key that prefers numeric settings, then those with more `values`, for the x axis."""
    return len(values) > 1 and all(map(_is_number, values)), len(values)


def _is_record(record: Any) -> bool:
    return (
        isinstance(record, Mapping)
        and all(isinstance(record.get(name), str) for name in _STRING_FIELDS)
        and (record.get("score", "") is None or _is_number(record.get("score")))
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _format_value(value: Any) -> str:
    return "default" if value is None else ("no", "yes")[value] if isinstance(value, bool) else str(value)
