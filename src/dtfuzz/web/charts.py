"""Curves over time, drawn as SVG. They hold numbers and our own words, never stored text."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime

import pygal
from pygal.style import Style

from dtfuzz.store.growth import Curve

MAX_POINTS = 300  # about one for every two pixels
_SIZE = {"width": 620, "height": 230}
_TICKS = 5
_MINUTE, _DAY = 60, 86400
_GREY = "#7d8590"  # legible on a light page and on a dark one
_STYLE = Style(
    background="transparent",
    plot_background="transparent",
    foreground=_GREY,
    foreground_strong=_GREY,
    foreground_subtle=_GREY,
    guide_stroke_color=f"{_GREY}44",
    major_guide_stroke_color=f"{_GREY}44",
    guide_stroke_dasharray="none",
    major_guide_stroke_dasharray="none",
    colors=("#2f81f7", "#d9822b", "#2da44e"),
    font_family="system-ui, sans-serif",
    label_font_size=12,
    major_label_font_size=12,
    legend_font_size=12,
    no_data_font_size=16,
    stroke_width=2,
    stroke_opacity=1,
)


def draw(curves: Mapping[str, Curve], steps: bool = False) -> bytes:
    points = [point for curve in curves.values() for point in curve]
    start = min((at for at, _ in points), default=0)
    span = max(max((at for at, _ in points), default=0) - start, _TICKS * _MINUTE)
    top = max((count for _, count in points), default=0)
    chart = pygal.XY(
        style=_STYLE,
        js=[],  # the default is a script from the web
        show_dots=False,
        show_legend=len(curves) > 1,
        legend_at_bottom=True,
        legend_at_bottom_columns=len(curves),
        truncate_label=-1,
        margin=12,
        margin_right=44,
        xrange=(0, span),
        range=(0, max(top, 1)),
        order_min=0,
        max_scale=_TICKS,
        value_formatter="{:,.0f}".format,
        no_data_text="Nothing yet",
        **_SIZE,
    )
    form = "%H:%M" if span < _DAY else "%b %d %H:%M"
    chart.x_labels = [
        {"value": at, "label": datetime.fromtimestamp(start + at, UTC).strftime(form)}
        for at in (span * n / (_TICKS - 1) for n in range(_TICKS))
    ]
    for name, curve in curves.items():
        thinned = curve[:: len(curve) // MAX_POINTS + 1] + curve[-1:]
        chart.add(name, [(at - start, n) for at, n in (_stairs(thinned) if steps else thinned)])
    return bytes(chart.render())


def _stairs(curve: Curve) -> Curve:
    before = curve[:1] + curve
    return [(at, n) for (at, new), (_, old) in zip(curve, before, strict=False) for n in (old, new)]
