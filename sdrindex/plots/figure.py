"""What all plots share: the style, label placement, and writing a file."""

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath

import numpy as np
from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from sdrindex.errors import SettingsError
from sdrindex.export.destination import PLOT_METADATA, is_plot_output, replace_atomically
from sdrindex.plots.colours import FOREGROUND, MUTED

FORMATS = ("png", "svg", "pdf")
_PNG_DPI = 130
# For scripts that matplotlib's own font lacks; those that are installed are used.
_FALLBACK_FONTS = (
    *("Noto Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans Devanagari", "WenQuanYi Zen Hei"),
    *("Arial Unicode MS", "Microsoft YaHei", "Nirmala UI"),
)
_STYLE = {
    "text.parse_math": False,  # or a word between dollar signs would be typeset, or fail to be
    "svg.fonttype": "none",
    "svg.hashsalt": "sdrindex",
    "figure.constrained_layout.h_pad": 0.12,
    "figure.constrained_layout.w_pad": 0.12,
    "font.size": 10,
    "text.color": FOREGROUND,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class NotebookFigure(Figure):
    """A figure of `width` by `height` inches that a notebook displays without pyplot."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), layout="constrained")
        FigureCanvasAgg(self)

    def freeze_layout(self) -> None:
        """Compute the layout and fix it, so that labels can be positioned by their size on the page."""
        self.draw_without_rendering()
        self.set_layout_engine("none")

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


@contextmanager
def apply_style() -> Iterator[None]:
    """Use the project's matplotlib style and the installed fallback fonts until the block ends."""
    installed = set(font_manager.get_font_names())
    fonts = ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed), "sans-serif"]
    with style.context(["default", _STYLE | {"font.family": fonts}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def get_image_format(path: str | os.PathLike[str]) -> str:
    """Return "png", "svg" or "pdf" from the suffix of `path`, or raise SettingsError."""
    if (suffix := PurePath(path).suffix.lower()[1:]) not in FORMATS:
        raise SettingsError(f"the name {os.fspath(path)} does not tell the format: end it in .png, .svg or .pdf")
    return suffix


def save_figure(figure: Figure, path: str | os.PathLike[str], index_path: Path, force: bool = False) -> None:
    """Write `figure` to `path` atomically: never over `index_path`, and over a foreign file only with `force`."""
    image_format = get_image_format(path)
    with (
        apply_style(),
        replace_atomically(path, index_path, is_plot_output, force) as temp_path,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.filterwarnings("always", "Glyph .* missing")
        figure.savefig(temp_path, format=image_format, dpi=_PNG_DPI, metadata=PLOT_METADATA[image_format])
    if image_format != "svg" and any(str(warning.message).startswith("Glyph") for warning in caught):
        warnings.warn("no installed font has some of the letters: write an .svg, or install Noto Sans", stacklevel=2)


# Label placement, in pixels at 100 to the inch.
_CELL_SIZE = 3
_LABEL_PADDING = 3
_OCCLUSION_COST = 40  # the distance that a label moves rather than cover one more marker
_MIN_LEADER_LENGTH = 12  # a label further than this from its point gets a line to it
_FIRST_SEARCH_RADIUS = 120


def position_labels(axes: Axes, labels: Sequence[Text], markers: np.ndarray | None = None) -> None:
    """Move each of the centred `labels`, in order, to the nearest position that overlaps no earlier one.

    Labels avoid `markers`, rows of (x, y), where they can. One that cannot fit is removed. The layout must be frozen.
    """
    frame = axes.get_window_extent()
    corner = np.array([frame.x0, frame.y0])
    shape = np.array([frame.width, frame.height]).astype(int) // _CELL_SIZE
    marker_counts, occupied = np.zeros(shape), np.zeros(shape)
    if markers is not None and len(markers):
        cells = ((axes.transData.transform(markers) - corner) // _CELL_SIZE).astype(int).clip(0, shape - 1)
        np.add.at(marker_counts, tuple(cells.T), 1)

    for label in labels:
        extent, point = label.get_window_extent(), label.get_position()
        size = np.ceil((np.array([extent.width, extent.height]) + 2 * _LABEL_PADDING) / _CELL_SIZE).astype(int)
        anchor = (axes.transData.transform(point) - corner) / _CELL_SIZE
        origin = _find_label_origin(marker_counts, occupied, anchor, size, _FIRST_SEARCH_RADIUS // _CELL_SIZE)
        if (
            origin is None
            and (origin := _find_label_origin(marker_counts, occupied, anchor, size, shape.max())) is None
        ):
            label.remove()
            continue
        occupied[origin[0] : origin[0] + size[0], origin[1] : origin[1] + size[1]] = 1
        edge = anchor.clip(origin, origin + size)
        centre, end = axes.transData.inverted().transform(np.array([origin + size / 2, edge]) * _CELL_SIZE + corner)
        label.set_position(centre)
        if np.hypot(*(edge - anchor)) * _CELL_SIZE > _MIN_LEADER_LENGTH:
            axes.plot(*zip(point, end, strict=True), color=MUTED, linewidth=0.6, scalex=False, scaley=False, zorder=2)


def _find_label_origin(
    marker_counts: np.ndarray, occupied: np.ndarray, anchor: np.ndarray, size: np.ndarray, radius: int
) -> np.ndarray | None:
    """Return the lower left cell of the cheapest unoccupied box of `size` within `radius` of `anchor`, or None."""
    low = np.maximum(anchor.astype(int) - size - radius, 0)
    window = tuple(slice(start, stop) for start, stop in zip(low, anchor.astype(int) + size + radius, strict=True))
    is_free = _sum_boxes(occupied[window], size) == 0
    if not is_free.any():
        return None
    dx, dy = (np.abs(np.arange(is_free.shape[axis]) + low[axis] + size[axis] / 2 - anchor[axis]) for axis in (0, 1))
    to_edge = np.hypot(np.maximum(dx - size[0] / 2, 0)[:, None], np.maximum(dy - size[1] / 2, 0))
    to_centre = np.hypot(dx[:, None], dy)
    costs = (to_edge + 0.1 * to_centre) * _CELL_SIZE + _OCCLUSION_COST * _sum_boxes(marker_counts[window], size)
    return np.asarray(low + np.unravel_index(np.where(is_free, costs, np.inf).argmin(), is_free.shape))


def _sum_boxes(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Sum the 2-D `values` over every box of `size`, with a summed-area table."""
    sums = np.pad(values, ((1, 0), (1, 0))).cumsum(axis=0).cumsum(axis=1)
    dx, dy = size
    return np.asarray(sums[dx:, dy:] - sums[:-dx, dy:] - sums[dx:, :-dy] + sums[:-dx, :-dy])
