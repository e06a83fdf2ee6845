"""The table of a sweep: a DataFrame that can draw itself as a heat map."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Plot(pandas.plotting.PlotAccessor):  # type: ignore[misc]
    def __call__(self, *args: Any, **options: Any) -> Any:
        if args or options.keys() - {"ax"} or not self._parent._can_show("success_rate"):
            return super().__call__(*args, **options)
        return self._parent.heatmap(**options)


class Sweep(pandas.DataFrame):  # type: ignore[misc]
    """One row for each combination of settings. `.attrs["notes"]` has each row's `Simulation.notes`.

    A bare `.plot()` is the heat map of the success rate; with arguments it is pandas' own.
    """

    @property
    def _constructor(self) -> "type[Sweep]":
        return Sweep

    @property
    def plot(self) -> _Plot:
        return _Plot(self)

    def _settings(self) -> list[str]:
        return [name for name in self.attrs.get("settings", ()) if name in self.columns]

    def _can_show(self, value: str) -> bool:
        return bool(value in self.columns and self._settings() and len(self))

    def heatmap(self, value: str = "success_rate", ax: "Axes | None" = None) -> "Axes":
        """Draw one column, with the last setting across and the others down."""
        from agentlab.lab.simulation.plots import plot_grid

        if not self._can_show(value):
            raise ValueError(
                f"A heat map needs rows, their settings and a column {value!r}. This table has {len(self)} rows "
                f"and the columns {', '.join(map(str, self.columns))}."
            )
        settings = {name: self[name].tolist() for name in self._settings()}
        return plot_grid(settings, self[value].tolist(), value, self.attrs["trials"], ax)


def as_table(
    combinations: Sequence[dict[str, Any]],
    figures: Sequence[dict[str, float]],
    notes: Sequence[list[str]],
    trials: int,
) -> Sweep:
    settings = {name: [each[name] for each in combinations] for name in combinations[0]}
    # pandas would turn `timeout=None` into NaN, which no pattern takes back.
    columns = {
        name: pandas.Series(values, dtype=object if any(value is None for value in values) else None)
        for name, values in settings.items()
    }
    table = Sweep({**columns, **{name: [each[name] for each in figures] for name in figures[0]}})
    table.attrs = {"settings": list(settings), "trials": trials, "notes": list(notes)}
    return table
