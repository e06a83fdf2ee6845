"""Every team's score against its cost, with the frontier."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import pandas
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from agentlab.lab.evaluation.plot import legend, new_axes
from agentlab.views.drawing.fonts import literal
from agentlab.views.words.wording import distinct_lines, line

_KINDS = {
    "vote": ("votes", {"marker": "s", "color": "#0072B2", "alpha": 0.6, "markersize": 6}),
    "cascade": ("cascades", {"marker": "^", "color": "#009E73", "alpha": 0.6, "markersize": 7}),
    "router": ("routers", {"marker": "D", "color": "#CC79A7", "alpha": 0.8, "markersize": 5}),
    "single": ("single agents", {"marker": "o", "color": "#333333", "markersize": 7}),
}
_FRONTIER = "#D55E00"


def plot_frontier(
    teams: pandas.DataFrame, price: str, interval: Sequence[float], ax: Axes | None, *, scripted: bool
) -> Axes:
    """`interval` belongs to the first of the teams, which is the picked one."""
    ax = new_axes(ax, 5)
    handles: list[Any] = []
    labels = []
    for kind, (label, style) in _KINDS.items():
        own = teams[teams.kind == kind]
        if len(own):
            handles += ax.plot(own[price], own.held_out, linestyle="", markeredgewidth=0, **style)  # type: ignore[arg-type]
            labels.append(label)
    frontier, picked = teams[teams.frontier], teams.iloc[0]
    handles += ax.plot(
        frontier[price],
        frontier.held_out,
        color=_FRONTIER,
        drawstyle="steps-pre",
        marker="o",
        markerfacecolor="none",
        markersize=9,
    )
    labels.append("frontier: best for its cost on the picking rows")
    ax.plot([picked[price]] * 2, interval, color="black", linewidth=0.9, marker="_", markersize=10)
    handles += ax.plot(picked[price], picked.held_out, "*", color=_FRONTIER, markersize=16)
    singles = teams[teams.kind == "single"]
    names = dict(zip(singles.index, distinct_lines(singles.index, 24), strict=True))
    # The longest first, since one name may begin with another.
    any_name = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    team = re.sub(any_name, lambda found: names[found[0]], str(picked.name))
    labels.append("\n".join(textwrap.wrap(f"picked (95% interval): {line(team, 200)}", 95)))
    ax.axhline(singles.held_out.max(), color="grey", linewidth=0.8, linestyle=":", zorder=0)
    widest = teams[price].max() or 1.0
    ax.set_xlim(-widest * 0.04, widest * 1.08)  # room for the mark of a team that costs nothing
    _name_points(ax, names, singles[price], singles.held_out)
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.set_xlabel("dollars a row" if price == "cost" else "calls a row")
    ax.set_ylabel("score on the held-out rows")
    ax.set_title(f"Teams: score against {price}" + (" (scripted replies)" if scripted else ""), loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    legend(ax, handles, labels, loc="upper left", bbox_to_anchor=(0, -0.14), borderaxespad=0, fontsize=9.5)
    return ax


def _name_points(ax: Axes, names: Mapping[Any, str], prices: pandas.Series, scores: pandas.Series) -> None:
    """Names go beside their points, and down a line wherever they would cover one another."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    width, height = right - left, top - bottom
    placed: list[tuple[float, float]] = []
    for name, score in scores.dropna().sort_values(ascending=False).items():
        x, y = prices[name] + width * 0.025, score - height * 0.045
        y = min([y, *(at - height * 0.05 for beside, at in placed if abs(beside - x) < width * 0.25)])
        placed.append((x, y))
        shown, font = literal(names[name])
        pointer = {"arrowstyle": "-", "color": "grey", "linewidth": 0.6, "relpos": (0, 0.5), "shrinkA": 0}
        box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
        ax.annotate(shown, (prices[name], score), (x, y), va="center", arrowprops=pointer, bbox=box, **font)
    ax.set_ylim(min([bottom, *(y - height * 0.04 for _, y in placed)]), top)
