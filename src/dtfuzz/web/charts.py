"""Curves over time, drawn as SVG. They hold numbers and our own words, never stored text."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime

import pygal
from pygal.style import Style

from dtfuzz.store.growth import Curve

MAX_POINTS = 300  # about one for every two pixels
_WIDE, _NARROW = (620, 230, 4), (320, 200, 2)  # width, height, and dates on the axis
_LEVELS = 5
_SHORTEST_SPAN = 300  # seconds, so that no two dates on the axis read alike
_GREY = "#515b66"
# No one grey has enough contrast on both pages. These two are the style sheet's `--faint`.
_DARK = "inline:@media (prefers-color-scheme: dark) { text { fill: #a2a9b2 !important; } }"
_STYLE = Style(
    background="transparent",
    plot_background="transparent",
    foreground=_GREY,
    foreground_strong=_GREY,
    foreground_subtle=_GREY,
    guide_stroke_color="#7d859044",
    major_guide_stroke_color="#7d859044",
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


def draw(curves: Mapping[str, Curve], steps: bool = False, narrow: bool = False) -> bytes:
    width, height, ticks = _NARROW if narrow else _WIDE
    points = [point for curve in curves.values() for point in curve]
    start = min((at for at, _ in points), default=0)
    span = max(max((at for at, _ in points), default=0) - start, _SHORTEST_SPAN)
    top = max((count for _, count in points), default=0)
    chart = pygal.XY(
        style=_STYLE,
        css=[*pygal.Config.css.value, _DARK],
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
        max_scale=_LEVELS,
        value_formatter="{:,.0f}".format,
        no_data_text="Nothing yet",
        width=width,
        height=height,
    )
    if points:  # pygal cannot place labels on a chart without data
        chart.x_labels = [
            {"value": at, "label": datetime.fromtimestamp(start + at, UTC).strftime("%b %d %H:%M")}
            for at in (span * n / (ticks - 1) for n in range(ticks))
        ]
    for name, curve in curves.items():
        thinned = curve[:: len(curve) // MAX_POINTS + 1] + curve[-1:]
        chart.add(name, [(at - start, n) for at, n in (_stairs(thinned) if steps else thinned)])
    return bytes(chart.render())


def _stairs(curve: Curve) -> Curve:
    before = curve[:1] + curve
    return [(at, n) for (at, new), (_, old) in zip(curve, before, strict=False) for n in (old, new)]
