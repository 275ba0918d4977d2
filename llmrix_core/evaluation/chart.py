"""Cost against quality, in SVG. Places are percentages, so text keeps its size at any width."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llmrix_core.evaluation import wording
from llmrix_core.evaluation.markup import Markup, tag
from llmrix_core.evaluation.results import Summary

_COLOURS = 6
# Where the axis ends and the lane for unknown values lies, if there is one.
_AXIS_END, _LANE_START, _LANE = 68, 80, 90


class _Axis:
    def __init__(self, values: Sequence[float], end: float) -> None:
        low, high = min(values), max(values)
        self._end, self.is_log = end, low > 0 and high / low > 50
        if self.is_log:
            first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
            step = math.ceil((last - first) / 4)
            self.ticks = [10.0**power for power in range(first, last + step, step)]
        else:
            reach = high * 1.05 or 1
            unit = 10.0 ** math.floor(math.log10(reach / 4))
            gap = next(unit * m for m in (1, 2, 5, 10) if unit * m * 4 >= reach)
            self.ticks = [gap * index for index in range(math.ceil(reach / gap) + 1)]

    def place(self, value: float) -> float:
        scale = math.log10 if self.is_log else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return (scale(value) - low) / (high - low) * self._end


class _Point(NamedTuple):
    number: int
    summary: Summary
    x: float
    y: float


def colour(number: int) -> str:
    return f"c{(number - 1) % _COLOURS}"


def chart(summaries: Sequence[Summary]) -> Markup:
    """A subject's number is its place in `summaries`, from 1."""
    shown = {n: s for n, s in enumerate(summaries, 1) if s.quality is not None or s.is_reference}
    values = {n: s.mean_cost_usd and s.mean_cost_usd * 1000 for n, s in shown.items()}
    title, unit, remark = "Cost against quality", "USD for 1,000 answers", ""
    if all(value is None for value in values.values()):
        values = {n: s.median_seconds for n, s in shown.items()}
        title, unit = "Latency against quality", "Median seconds"
        remark = "No cost is known, so latency takes its place. "
    known = [value for value in values.values() if value is not None]
    if not known or all(summary.quality is None for summary in shown.values()):
        nothing = "There is nothing to draw: no answer has both a score and a cost or latency."
        return tag("section", tag("h2", "Cost against quality"), tag("p", nothing, class_="soft"))

    has_lane = len(known) < len(values)
    axis = _Axis(known, _AXIS_END if has_lane else 100)
    points = [
        _Point(n, s, _LANE if (v := values[n]) is None else axis.place(v), _height(s.quality or 0))
        for n, s in shown.items()
    ]
    marks = [*_frame(axis, has_lane), *_references(points), *_dots(points)]
    caption = f"{remark}Higher and further left is better. A bar is the 95% interval."
    if any(summary.is_reference for summary in shown.values()):
        caption += " A dashed line is the reference, which has no quality of its own."
    key = (tag("li", badge(n), tag("span", s.subject)) for n, s in shown.items())
    return tag(
        "section",
        tag("h2", title),
        tag(
            "figure",
            tag("div", "Quality", class_="axis"),
            tag("div", tag("svg", *marks, role="img", aria_label=title), class_="plot"),
            tag("div", unit + " (log scale)" * axis.is_log, class_="axis across"),
            tag("ul", *key, class_="key"),
            tag("figcaption", caption, class_="soft"),
        ),
    )


def badge(number: int) -> Markup:
    return tag("span", str(number), class_=f"badge {colour(number)}")


def _frame(axis: _Axis, has_lane: bool) -> Iterator[Markup]:
    if has_lane:
        width = _at(100 - _LANE_START)
        yield tag("rect", x=_at(_LANE_START), y=0, width=width, height="100%", class_="lane")
        yield tag("text", wording.UNKNOWN, x=_at(_LANE), y="100%", dy=26, class_="tick")
    for quality in (0, 0.25, 0.5, 0.75, 1):
        y = _at(_height(quality))
        yield tag("line", x1=0, x2="100%", y1=y, y2=y, class_="grid")
        yield tag("text", f"{quality:g}", x=-14, y=y, dy=4, class_="tick side")
    for tick in axis.ticks:
        x, label = _at(axis.place(tick)), wording.amount(tick)
        label = label.rstrip("0").rstrip(".") if "." in label else label
        yield tag("line", x1=x, x2=x, y1=0, y2="100%", class_="grid")
        yield tag("text", label, x=x, y="100%", dy=26, class_="tick")


def _references(points: Sequence[_Point]) -> Iterator[Markup]:
    """What the others were scored against has a cost but no quality, so it is a line."""
    for number, summary, x, _ in points:
        if summary.is_reference:
            line = tag("line", x1=_at(x), x2=_at(x), y1=0, y2="100%", class_="reference")
            label = tag("text", str(number), x=_at(x), y=-7, class_="number over")
            yield tag("g", _tooltip(summary), line, label, class_=colour(number))


def _dots(points: Sequence[_Point]) -> Iterator[Markup]:
    # Replicas tend to land on one spot, so neighbours share a label.
    clusters: list[list[_Point]] = []
    for point in reversed(points):
        if interval := point.summary.quality_interval:
            x, (low, high) = _at(point.x), (_at(_height(end)) for end in interval)
            bar = tag("line", x1=x, x2=x, y1=low, y2=high, class_="interval")
            dot = tag("circle", cx=x, cy=_at(point.y), r=7)
            yield tag("g", _tooltip(point.summary), bar, dot, class_=colour(point.number))
            near = (c for c in clusters if abs(c[0].x - point.x) < 4 > abs(c[0].y - point.y))
            if cluster := next(near, None):
                cluster.append(point)
            else:
                clusters.append([point])
    for cluster in clusters:
        _, _, across, down = max(cluster, key=lambda point: point.x)
        numbers = (tag("tspan", f"{p.number} ", class_=colour(p.number)) for p in cluster[::-1])
        yield tag("text", *numbers, x=_at(across), y=_at(down), dx=11, dy=5, class_="number")


def _tooltip(summary: Summary) -> Markup:
    figures = map("{}: {}".format, wording.HEADINGS, wording.cells(summary))
    return tag("title", "\n".join([summary.subject, *figures]))


def _height(quality: float) -> float:
    return 100 * (1 - quality)


def _at(percent: float) -> str:
    return f"{percent:.2f}%"
