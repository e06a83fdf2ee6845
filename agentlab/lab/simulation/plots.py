"""The pictures of simulations: outcomes over time, and a sweep's heat map."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import PercentFormatter

from agentlab.lab.stats import percentile
from agentlab.views.drawing.figure import new_figure
from agentlab.views.drawing.fonts import literal
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import distinct_lines, line

_SHARES = ("accuracy", "success_rate", "low", "high", "cut_off")
_MOST_LABELLED_CELLS = 200


def _label(text: object, length: int = 60) -> tuple[str, dict[str, Any]]:
    return literal(line(text, length))


def label_ticks(axis: Axis, labels: Iterable[object], length: int) -> None:
    texts = [literal(label) for label in distinct_lines(labels, length)]
    axis.set_ticks(range(len(texts)))
    for tick, (_, font) in zip(axis.set_ticklabels([text for text, _ in texts]), texts, strict=True):
        tick.set(**font)


def plot_outcomes(trials: Sequence[tuple[bool, float]], name: str, ax: Axes | None) -> Axes:
    if ax is None:
        ax = new_figure(7.5, 3.8, layout="constrained").subplots()
    ordered = sorted(seconds for _, seconds in trials)
    end = 1.08 * max((seconds for seconds in ordered if seconds < math.inf), default=0.0) or 1.0
    for ok, status, word, dashes in ((True, "ok", "succeeded", "-"), (False, "failed", "failed", "--")):
        times = sorted(seconds for end, seconds in trials if end == ok and seconds < math.inf)
        shares = [count / len(trials) for count in range(len(times) + 1)]
        style: dict[str, Any] = {"color": STYLES[status].colour, "linestyle": dashes, "linewidth": 2}
        label = f"{word}: {shares[-1]:.1%}"
        ax.step([0, *times, end], [*shares, shares[-1]], where="post", label=label, **style)
    if endless := ordered.count(math.inf):
        ax.plot([], [], " ", label=f"never ended: {endless / len(trials):.1%}")
    for percent, dashes in ((50, ":"), (95, "-.")):
        if (seconds := percentile(ordered, percent)) < math.inf:
            label = f"{percent}% ended by {seconds:.3g} s"
            ax.axvline(seconds, color="grey", linewidth=0.9, linestyle=dashes, label=label, zorder=0)
    ax.set(xlim=(-0.01 * end, end), ylim=(-0.02, 1.02), xlabel="simulated seconds", ylabel="trials so far")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    title, font = _label(f"{line(name, 40)}: {len(trials):,} simulated trials", 80)
    ax.set_title(title, loc="left", **font)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def _shown(setting: Any) -> str:
    if isinstance(setting, float):
        return f"{setting:g}"
    return str(getattr(setting, "name", None) or getattr(setting, "__name__", setting))


def _axis(settings: Sequence[list[Any]], rows: int) -> tuple[list[int], list[str]]:
    """Each row's position along an axis of these settings, and the axis' labels."""
    keys = [tuple(repr(values[row]) + _identity(values[row]) for values in settings) for row in range(rows)]
    labels = {key: ", ".join(_shown(values[row]) for values in settings) for row, key in enumerate(keys)}
    positions = {key: position for position, key in enumerate(labels)}
    return [positions[key] for key in keys], list(labels.values())


def _identity(setting: Any) -> str:
    """Two steps of one name look alike, and must not share a cell."""
    return str(id(setting)) if hasattr(setting, "arun") else ""


def plot_grid(
    settings: Mapping[str, list[Any]], values: list[float], name: str, trials: int, ax: Axes | None
) -> Axes:
    varied = [setting for setting, each in settings.items() if len(_axis([each], len(values))[1]) > 1]
    *down, across = varied or list(settings)
    rows, row_labels = _axis([settings[each] for each in down], len(values))
    columns, column_labels = _axis([settings[across]], len(values))
    grid = numpy.full((len(row_labels), len(column_labels)), math.nan)
    grid[rows, columns] = values
    if ax is None:
        size = min(3.2 + 0.85 * len(column_labels), 14), min(1.5 + 0.5 * len(row_labels), 14)
        ax = new_figure(max(size[0], 6), size[1], layout="constrained").subplots()
    share = name in _SHARES and all(0 <= value <= 1 for value in values)
    colours = pyplot.get_cmap("viridis" if name in _SHARES[:4] else "viridis_r").with_extremes(
        bad="lightgrey"
    )
    top = 1.0 if share else max((value for value in values if math.isfinite(value)), default=0.0) or 1.0
    image = ax.imshow(numpy.ma.masked_invalid(grid), cmap=colours, vmin=0, vmax=top, aspect="auto")
    ax.figure.colorbar(image, ax=ax, format=PercentFormatter(1) if share else None, aspect=4 * len(grid) + 4)
    unit = " s" if name in ("p50", "p90", "p95", "p99") else ""
    for row, column, value in (
        zip(rows, columns, values, strict=True) if grid.size <= _MOST_LABELLED_CELLS else ()
    ):
        text = f"{value:.1%}" if share else "never" if value == math.inf else f"{value:.3g}{unit}"
        dark = math.isfinite(value) and colours(value / top)[1] < 0.6
        ax.text(
            column, row, text.replace("nan", "unknown"), ha="center", va="center", color="w" if dark else "k"
        )
    for axis, labels, title in ((ax.xaxis, column_labels, across), (ax.yaxis, row_labels, ", ".join(down))):
        label_ticks(axis, labels, 30)
        title, font = _label(title)
        axis.set_label_text(title, **font)
    if max(map(len, column_labels)) > 9:
        pyplot.setp(ax.get_xticklabels(), rotation=30, ha="right")
    ax.tick_params(length=0)
    title, font = _label(f"{name}, {trials:,} simulated trials a cell", 80)
    ax.set_title(title, loc="left", **font)
    return ax
