import pytest


def test_dates_give_a_curve_for_each_word(sample):
    (axes,) = sample.plot("trend", "water", "of the", by="month(revised)").axes
    for line, word in zip(axes.lines, ["water", "of the"], strict=True):
        assert line.get_xdata().dtype.kind == "M"
        assert list(line.get_ydata()) == [row.per_million for row in sample.trend(word, "month(revised)")]


def test_other_groups_give_bars_with_the_longest_first(sample):
    (axes,) = sample.plot("trend", "engine", by="subject").axes
    assert axes.get_yticklabels()[0].get_text() == "cars"
    rates = sorted((row.per_million for row in sample.trend("engine", "subject")), reverse=True)
    assert [bar.get_width() for bar in axes.patches] == pytest.approx(rates)
