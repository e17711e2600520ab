import numpy as np
import pytest

from sdrindex.errors import SettingsError
from sdrindex.plots import timeline


@pytest.mark.parametrize("by", ["year(revised)", "month(revised)"])
def test_ordered_groups_give_a_curve_for_each_topic(sample, by):
    curves = {axes.get_title("left"): axes.lines[0].get_ydata() for axes in sample.plot("topics", topn=5, by=by).axes}
    rows = sample.topics(5, by=by)
    assert len(curves) == 5
    for title, curve in curves.items():
        assert curve.tolist() == [item.share for item in rows if item.topic == int(title.split()[0])]


def test_other_groups_give_a_shaded_table(sample):
    [axes] = sample.plot("topics", topn=5, by="subject", where="subject != 'cats'").axes
    rows = sample.topics(5, by="subject", where="subject != 'cats'")
    assert axes.images[0].get_array().T.ravel().tolist() == [item.share for item in rows]
    assert [item.get_text() for item in axes.get_xticklabels()] == [item.group for item in rows[::5]]


def test_without_groups_each_topic_has_its_colour_on_the_map(sample):
    grid_axes, bars = sample.plot("topics", topn=5).axes
    cells = sample.topic_map(5).cells
    colours = [item.get_facecolor() for item in bars.patches] + [(1, 1, 1, 1)]
    assert np.allclose(grid_axes.images[0].get_array().reshape(-1, 4)[: len(cells)], np.array(colours)[cells])


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (("map",), {"by": "subject"}, "by is for plot topics and plot trend"),
        (("topics", "lion"), {}, "takes no word"),
        (("topics",), {"topn": 61}, "up to 60 topics"),
        (("topics",), {"by": "title"}, "up to 60 groups"),
    ],
)
def test_a_chart_that_cannot_be_read_is_refused(sample, arguments, options, cause):
    with pytest.raises(SettingsError, match=cause):
        sample.plot(*arguments, **options)


def test_only_numbers_and_dates_lie_along_an_axis():
    assert timeline.get_axis_positions([1990, 2000.5, None]).tolist() == [1990, 2000.5]
    assert timeline.get_axis_positions(["10", "9"]).tolist() == [10, 9]
    assert np.diff(timeline.get_axis_positions(["2024-02", "2024-03"])) == np.timedelta64(29, "D")
    assert timeline.get_axis_positions(["Whig", "2024"]) is timeline.get_axis_positions([2024, None]) is None
