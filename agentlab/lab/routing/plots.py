"""A routing report's pictures: the confusion matrix, the flow of messages, and the effect of the threshold."""

import numpy
import pandas
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from agentlab.lab.simulation.plots import label_ticks
from agentlab.views.drawing.figure import new_figure
from agentlab.views.drawing.fonts import literal
from agentlab.views.words.status_style import STYLES
from agentlab.views.words.wording import distinct_lines

_RIGHT, _WRONG = STYLES["ok"].colour, STYLES["failed"].colour
_LABEL_LENGTH = 24
_CURVES = {
    "in scope, routed right": (_RIGHT, "-"),
    "in scope, refused": (_WRONG, "--"),
    "out of scope, refused": ("tab:blue", "-."),
}


def _axes(ax: Axes | None, title: str, width: float, height: float) -> Axes:
    if ax is None:
        ax = new_figure(min(width, 16), min(height, 14), layout="constrained").subplots()
    ax.set_title(title, fontsize=11)
    return ax


def plot_confusion(confusion: pandas.DataFrame, title: str, ax: Axes | None) -> Axes:
    rows, columns = confusion.shape
    ax = _axes(ax, title, max(3 + 0.6 * columns, 5.5), 2.2 + 0.45 * rows)
    counts = confusion.to_numpy()
    shares = counts / numpy.maximum(counts.sum(axis=1, keepdims=True), 1)
    cells = numpy.zeros((rows, columns, 4))
    for row, column in zip(*counts.nonzero(), strict=True):
        cells[row, column] = to_rgba(_RIGHT if row == column else _WRONG, 0.6 * shares[row, column] ** 0.5)
        weight = "bold" if row == column else "normal"
        ax.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", fontweight=weight)
    ax.imshow(cells, aspect="auto", interpolation="nearest")
    label_ticks(ax.xaxis, confusion.columns, _LABEL_LENGTH)
    label_ticks(ax.yaxis, confusion.index, _LABEL_LENGTH)
    pyplot.setp(ax.get_xticklabels(), rotation=30, ha="right", rotation_mode="anchor")
    ax.set(xlabel="chosen", ylabel="expected")
    ax.tick_params(length=0)
    ax.spines[:].set_color("lightgrey")
    return ax


def _stack(ax: Axes, totals: "pandas.Series[int]", x: int, gap: float) -> dict[str, float]:
    """Draw one side's bars with their labels, centred on 0, and give the top of each."""
    totals = totals[totals > 0]
    tops, y = {}, -(totals.sum() + gap * (len(totals) - 1)) / 2
    for (label, total), name in zip(totals.items(), distinct_lines(totals.index, _LABEL_LENGTH), strict=True):
        tops[str(label)] = y
        ax.fill_between([x - 0.012, x + 0.012], y, y + total, color="dimgrey", linewidth=0, zorder=3)
        text, font = literal(f"{name} ({total:,})")
        side, at = ("left", 1.03) if x else ("right", -0.03)
        ax.text(at, y + total / 2, text, ha=side, va="center", **font)
        y += total + gap
    return tops


def plot_flow(confusion: pandas.DataFrame, title: str, ax: Axes | None) -> Axes:
    ax = _axes(ax, title, 8, 2 + 0.5 * len(confusion.columns))
    gap = confusion.to_numpy().sum() * 0.07  # room for the label of a route with few messages
    left, right = _stack(ax, confusion.sum(axis=1), 0, gap), _stack(ax, confusion.sum(axis=0), 1, gap)
    x = numpy.linspace(0, 1, 40)
    ease = x * x * (3 - 2 * x)
    for expected in left:
        for chosen in right:
            if count := confusion.loc[expected, chosen]:
                top = left[expected] + (right[chosen] - left[expected]) * ease
                colour, layer = (_RIGHT, 1) if expected == chosen else (_WRONG, 2)
                ax.fill_between(x, top, top + count, color=colour, alpha=0.45, linewidth=0, zorder=layer)
                left[expected] += count
                right[chosen] += count
    ax.invert_yaxis()
    ax.set_xticks([0, 1], ["expected", "chosen"], fontweight="bold")
    ax.set(xlim=(-0.05, 1.05), yticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    key = [
        Patch(color=_RIGHT, alpha=0.45, label="as expected"),
        Patch(color=_WRONG, alpha=0.45, label="misrouted"),
    ]
    ax.legend(handles=key, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False, fontsize=9)
    return ax


def plot_threshold(curves: pandas.DataFrame, threshold: float, title: str, ax: Axes | None) -> Axes:
    """`curves` has thresholds as its index, and a column of shares for each line."""
    ax = _axes(ax, title, 7, 4.2)
    for name, shares in curves.items():
        colour, style = _CURVES[str(name)]
        ax.plot(shares.index, shares, color=colour, linestyle=style, label=name)
    ax.axvline(
        threshold, color="dimgrey", linewidth=1, linestyle=":", label=f"threshold now: {threshold:.2f}"
    )
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="threshold", ylabel="share of those messages", ylim=(-0.02, 1.02))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", alpha=0.25)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, frameon=False, fontsize=10)
    return ax
