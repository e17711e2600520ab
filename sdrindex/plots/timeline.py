"""Axis positions and labels for the groups of `by`: years and days have an order, and parties have none."""

import re
from collections.abc import Sequence

import numpy as np

from sdrindex.readers.values import FieldValue, parse_date


def get_axis_positions(groups: Sequence[FieldValue]) -> np.ndarray | None:
    """Return each of `groups` as a float or a datetime64, or None unless there are several numbers or dates.

    The group None, which comes last, is omitted.
    """
    values = [group for group in groups if group is not None]
    if len(values) < 2:
        return None
    # Digits in text too, since strftime gives years, months and hours so.
    if all(not isinstance(group, str) or re.fullmatch("[0-9]{1,4}", group) for group in values):
        numbers = np.array(list(map(float, values)))
        return numbers if np.isfinite(numbers).all() else None
    timestamps = [parse_date(group) for group in values]
    return np.array(timestamps, "datetime64[s]") if all(timestamps) else None


def format_group(group: FieldValue) -> str:
    """Return the label of `group`, which is "(none)" for the articles that lack the field."""
    return "(none)" if group is None else str(group)
