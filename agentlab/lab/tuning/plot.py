"""Each candidate's score on the picking rows, above the choice's on the held-out rows."""

import math
from collections.abc import Sequence

import pandas
from matplotlib.axes import Axes

from agentlab.lab.evaluation.plot import new_axes
from agentlab.views.drawing.fonts import literal
from agentlab.views.words.wording import line, money

_MOST_SHOWN = 24
_PICKED, _OTHER = "#D55E00", "#666666"


def plot_trials(
    trials: pandas.DataFrame,
    tested: Sequence[tuple[str, tuple[float, float, float], float]],
    ax: Axes | None,
    *,
    scripted: bool,
) -> Axes:
    """`tested` has the name, the estimate and the cost of "before" and "after"."""
    ranks = trials.score.rank(ascending=False, method="first")
    shown = trials[(ranks <= _MOST_SHOWN) | trials.picked | trials.member.isna()]
    priced = bool(trials.cost.fillna(0).any())
    ax = new_axes(ax, 1.6 + 0.32 * (len(shown) + len(tested) + 1))
    labels: dict[float, str] = {}

    def draw(place: float, label: str, score: float, cost: float, *, picked: bool) -> None:
        labels[place] = label
        ax.plot(score, place, "D" if picked else "o", color=_PICKED if picked else _OTHER, markersize=7)
        price = "cost unknown" if math.isnan(cost) else f"{money(cost)} a row"
        figures = ", ".join([f"{score:.3f}", *[price] * priced, *["picked"] * picked])
        ax.text(
            1.02,
            place,
            figures,
            transform=ax.get_yaxis_transform(),
            va="center",
            fontsize=9,
            parse_math=False,
        )

    for place, each in enumerate(shown.itertuples()):
        label = (
            each.change if pandas.isna(each.member) else f"{line(each.member, 18)}: {line(each.change, 36)}"
        )
        draw(place, label, each.score, each.cost, picked=each.picked)
    for number, (name, (score, low, high), cost) in enumerate(tested):
        height = len(shown) + 0.5 + number
        ax.hlines(height, low, high, color=_PICKED if number else _OTHER)
        draw(height, f"held out: {name}", score, cost, picked=bool(number))
    if tested:
        ax.axhline(len(shown) - 0.25, color="grey", linewidth=0.8, linestyle=":")
    texts = [literal(label) for label in labels.values()]
    ax.set_yticks(list(labels))
    for tick, (_, font) in zip(ax.set_yticklabels([text for text, _ in texts]), texts, strict=True):
        tick.set(**font)
    ax.set_ylim(max(labels) + 0.6, -0.6)
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel("score (held out: with its 95% interval)" if tested else "score")
    some = f"The best {len(shown)} of {len(trials)} candidates" if len(shown) < len(trials) else "Candidates"
    ax.set_title(f"{some} on the picking rows" + "\n(scripted replies)" * scripted, loc="left", fontsize=11)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
