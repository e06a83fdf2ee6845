"""An evaluation's pictures: score against cost, and what each member adds."""

import math
from collections.abc import Sequence
from typing import Any

import pandas
from matplotlib.axes import Axes

from agentlab.core.checks import check_option
from agentlab.views.drawing.figure import new_figure
from agentlab.views.drawing.fonts import literal
from agentlab.views.words.wording import distinct_lines, line

_PRICES = {"cost": "dollars", "tokens": "tokens", "calls": "model calls", "seconds": "seconds"}
_MARKERS = "osD^vPX*"


def new_axes(ax: Axes | None, height: float = 4.0) -> Axes:
    return new_figure(7.5, height, layout="constrained").subplots() if ax is None else ax


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **place: Any) -> None:
    drawn = ax.legend(handles, [""] * len(labels), frameon=False, **place)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        shown, font = literal(label)
        text.set(text=shown, **font)  # set here, since a legend drops labels that start with "_"


def _price(summary: pandas.DataFrame, against: str | None) -> tuple[str, str]:
    """The column to draw against, and why it is not the cost."""
    if against is not None:
        check_option("against", against, list(_PRICES))
        if summary[against].isna().all():
            raise ValueError(f"No pattern's {against} is known. Leave against= out to draw what is known.")
        return against, ""
    telling = (name for name in _PRICES if summary[name].notna().all() and summary[name].any())
    column = next(telling, "seconds")
    if column == "cost":
        return column, ""
    return column, " (a price is unknown)" if summary.cost.isna().any() else " (all cost $0)"


def plot_scores(
    summary: pandas.DataFrame, answers: pandas.Series, ax: Axes | None, against: str | None, *, scripted: bool
) -> Axes:
    """`answers` counts each pattern's finished answers, over which its totals are spread."""
    summary = summary[summary.rows > 0]
    if summary.empty:
        raise ValueError("No row was finished, so there is nothing to draw.")
    column, reason = _price(summary, against)
    prices = summary[column].astype(float) / (1 if column == "seconds" else answers[summary.index])
    ax = new_axes(ax)
    widest = prices.max() or 1.0
    handles: list[Any] = []
    labels = []
    names = distinct_lines(summary.index, 32)
    for number, (each, price) in enumerate(zip(summary.itertuples(), prices, strict=True)):
        # Patterns of one price stand side by side, or their intervals would hide each other.
        twins = [at for at, other in enumerate(prices) if math.isclose(other, price)] or [number]
        shift = (twins.index(number) - (len(twins) - 1) / 2) * widest * 0.018
        spread = [[max(each.score - each.low, 0)], [max(each.high - each.score, 0)]]
        marker = _MARKERS[number % len(_MARKERS)]
        bars = ax.errorbar([price + shift], [each.score], spread, fmt=marker, markersize=8, capsize=3)
        handles.append(bars.lines[0])
        unknown = f", {column} unknown" if math.isnan(price) else ""
        labels.append(f"{names[number]}: {each.score:.3g}{unknown}")
    ax.axhline(summary.score.iloc[0], color="grey", linewidth=0.8, linestyle=":", zorder=0)
    ax.set_xlim(-widest * 0.04, widest * 1.15)  # room for the mark of a pattern that costs nothing
    ax.set_xlabel(f"{_PRICES[column]} a row{reason}", parse_math=False)
    ax.set_ylabel("score, with its 95% interval")
    ax.set_title(f"Score against {column}" + (" (scripted replies)" if scripted else ""), loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    legend(ax, handles, labels, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def plot_contributions(table: pandas.DataFrame, ax: Axes | None) -> Axes:
    ax = new_axes(ax, 1.7 + 0.5 * len(table))
    for place, each in enumerate(table.itertuples()):
        colour = "#009E73" if each.gain_low > 0 else "#D55E00" if each.gain_high < 0 else "grey"
        ax.hlines(place, each.gain_low, each.gain_high, color=colour)
        ax.plot(each.gain, place, "o", color=colour, markersize=8)
        alone = "never answered" if math.isnan(each.alone) else f"alone {each.alone:.3f}"
        figures = f"gain {each.gain:+.3f}\n{alone}, team without it {each.without:.3f}"
        ax.text(1.02, place, figures, transform=ax.get_yaxis_transform(), va="center", fontsize=9)
    ax.set_yticks(range(len(table)), [""] * len(table))
    names = [literal(name) for name in distinct_lines(table.index, 28)]
    for label, (_, font) in zip(ax.set_yticklabels([shown for shown, _ in names]), names, strict=True):
        label.set(**font)
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.axvline(0, color="grey", linewidth=0.8, linestyle=":", zorder=0)
    ax.locator_params(axis="x", nbins=6)
    ax.set_xlabel("gain in the team's score, with its 95% interval")
    about = table.attrs
    title, font = literal(
        f"Who helps in “{line(about['pattern'], 32)}”" + " (scripted replies)" * about["scripted"]
    )
    totals = f"Team {about['score']:.3f}; {about['oracle']:.3f} if the best answer were always picked"
    ax.set_title(f"{title}\n{totals}", loc="left", fontsize=10.5, **font)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
