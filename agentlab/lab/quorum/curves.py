"""The curves of `QuorumLab`. They are scenes, since SVG is drawn in a blink and follows the page's theme."""

import math
from collections.abc import Mapping, Sequence

from agentlab.lab.stats import percentile, wilson
from agentlab.views.drawing.lettering import width
from agentlab.views.drawing.scene import GREY, MUTED, SMALL, Point, Scene, Shape, Text, rounded
from agentlab.views.words.status_style import STYLES

_LEFT, _RIGHT, _TOP, _BOTTOM = 30.0, 300.0, 24.0, 134.0
_INK = "currentColor"
_MOST_TICKS = 12


def _chances(rates: Sequence[tuple[float, float]]) -> list[float]:
    """The chance of each number of successes if members fail independently. For equal rates it is binomial."""
    chances = [1.0]
    for succeeds, fails in rates:
        chances = [
            same * fails + fewer * succeeds for same, fewer in zip([*chances, 0], [0, *chances], strict=True)
        ]
    return chances


class _Chart:
    """Both axes run from 0 to 1."""

    def __init__(self, title: str, across: str) -> None:
        self.scene = Scene(_RIGHT + 6, _BOTTOM + 48)
        self._key_at = _LEFT
        self.scene.texts.append(Text(0, 5, title, 10, bold=True))
        self.scene.texts.append(Text((_LEFT + _RIGHT) / 2, _BOTTOM + 24, across, centred=True, opacity=MUTED))
        for share in (0, 0.25, 0.5, 0.75, 1):
            self.line([(0, share), (1, share)], GREY, weight=0.5, opacity=0.45)
            label = f"{share:.0%}"
            self.scene.texts.append(
                Text(_LEFT - 4 - width(label, SMALL), self.at(0, share)[1], label, opacity=MUTED)
            )

    def at(self, x: float, y: float) -> Point:
        return _LEFT + x * (_RIGHT - _LEFT), _BOTTOM - y * (_BOTTOM - _TOP)

    def line(
        self,
        points: Sequence[Point],
        colour: str,
        weight: float = 1.0,
        dashed: bool = False,
        opacity: float = 1.0,
    ) -> None:
        path = [(self.at(*point),) for point in points]
        self.scene.shapes.append(
            Shape([*path], "detail", colour, weight=weight, dashed=dashed, opacity=opacity)
        )

    def tick(self, x: float, label: str, bold: bool = False) -> None:
        self.scene.texts.append(Text(self.at(x, 0)[0], _BOTTOM + 10, label, bold=bold, centred=True))

    def key(self, label: str, colour: str, weight: float, dashed: bool = False) -> None:
        x, y = self._key_at, _BOTTOM + 41
        self.scene.shapes.append(
            Shape([((x, y),), ((x + 16, y),)], "detail", colour, weight=weight, dashed=dashed)
        )
        self.scene.texts.append(Text(x + 21, y, label))
        self._key_at += 31 + width(label, SMALL)


def success_curve(successes: Sequence[int], rates: Sequence[tuple[float, float]], needed: int) -> Scene:
    """`successes` has the number of members that succeeded in each trial.

    `rates` has each member's share of successes and of failures. In the rest it holds up the quorum for ever.
    """
    members, chances = len(rates), _chances(rates)
    chart, green = _Chart("How often the quorum holds", "quorum"), STYLES["ok"].colour
    trials, half = len(successes), 0.32 / members
    places = {quorum: (quorum - 0.5) / members for quorum in range(1, members + 1)}
    for quorum, x in places.items():
        held = sum(count >= quorum for count in successes)
        (left, top), (right, bottom) = chart.at(x - half, held / trials), chart.at(x + half, 0)
        bar = rounded(left, top, right - left, bottom - top, 0)
        chart.scene.shapes.append(Shape(bar, "detail", fill=green, tint=1 if quorum == needed else 0.35))
        chart.line([(x, end) for end in wilson(held, trials)], _INK, opacity=0.6)
        if quorum == needed or members <= _MOST_TICKS or quorum in (1, members):
            chart.tick(x, str(quorum), bold=quorum == needed)
    formula = [(x, sum(chances[quorum:])) for quorum, x in places.items()]
    chart.line(
        formula if members > 1 else [(0.1, rates[0][0]), (0.9, rates[0][0])], _INK, weight=1.2, dashed=True
    )
    chart.key("simulated", green, 6)
    chart.key("if failures were independent", _INK, 1.2, dashed=True)
    return chart.scene


def latency_curve(seconds: Mapping[str, list[float]], wait: str, timeout: float | None) -> Scene:
    """`seconds` has the sorted times of the trials under each waiting rule."""
    chart = _Chart("How soon the wait is over", "simulated seconds")
    longest = max((each for times in seconds.values() for each in times if each < math.inf), default=0.0)
    step = _round_step(max(longest, 0.001) / 5)
    end = step * (longest // step + 1)
    for number in range(round(end / step) + 1):
        chart.tick(number * step / end, f"{number * step:g}")
    for rule, times in seconds.items():
        colour, weight = (STYLES["running"].colour, 2.2) if rule == wait else (GREY, 1.2)
        points = [(0.0, 0.0)]
        for percent in range(1, 101):
            if (x := percentile(times, percent) / end) < math.inf:
                points += [(x, points[-1][1]), (x, percent / 100)]
        chart.line([*points, (1.0, points[-1][1])], colour, weight)
        chart.key(f"wait {rule}", colour, weight)
    if timeout is not None and timeout <= end:
        chart.line([(timeout / end, 0), (timeout / end, 1)], STYLES["timeout"].colour, 1.2, dashed=True)
        chart.key("timeout", STYLES["timeout"].colour, 1.2, dashed=True)
    return chart.scene


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
