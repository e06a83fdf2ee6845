"""QuorumLab: a quorum under sliders."""

import math
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from agentlab.core.checks import check_count
from agentlab.core.result import Result
from agentlab.core.step import Step
from agentlab.lab.quorum.setup import QuorumModel, Setup
from agentlab.lab.quorum.verdicts import MemberEnd, Verdict, judge
from agentlab.lab.stats import percentile, wilson
from agentlab.replay.faults import check_seed

_MOST_PROPOSERS = 9


class QuorumLab:
    """Sliders for a quorum's size, faults and rule, over a sample run and the curves of many trials.

    No model is called. `lab.controls` has the widgets by name, `lab.success_rate` and `lab.accuracy` the
    figures shown, `lab.sample` the run on the board, and `lab.pattern` the quorum as it is set, for `simulate`.

    result: one result or a list. Each member then draws from its own recorded calls, and the sliders add
        faults to those. Without it the proposers are made up.
    layer: the layer of a `MoA` to take; by default the first quorum that was lost, else the first.
    trials, seed: of the simulation behind the curves.

    >>> QuorumLab(result)
    """

    sample: Result
    success_rate: float
    accuracy: float

    def __init__(
        self, result: Any = None, *, layer: int | None = None, trials: int = 400, seed: int = 0
    ) -> None:
        import ipywidgets

        check_count("trials", trials)
        check_seed(seed)
        self._panel = QuorumModel(result, layer, trials, seed or 0)
        self._number, self._adjusting = 0, False
        self._verdicts: list[Verdict] = []
        self.controls = _controls(self._panel)
        self.curves, self.board = ipywidgets.HTML(), ipywidgets.HTML()
        self._lost = _button("Show a lost run", lambda: self._next(lost=True))
        buttons = ipywidgets.HBox([_button("Show another run", self._next), self._lost])
        columns = {"grid_template_columns": "repeat(auto-fit, minmax(28em, 1fr))", "grid_gap": "0 1em"}
        *sliders, no_timeout, wait = self.controls.values()
        switches = ipywidgets.HBox([no_timeout, ipywidgets.Label("wait for"), wait])
        grid = ipywidgets.GridBox([*map(_in_percent, sliders), switches], layout=columns)
        self.widget = ipywidgets.VBox([grid, self.curves, buttons, self.board])
        self.widget.layout.max_width = "66em"
        for control in self.controls.values():
            control.observe(self._changed, "value")
        self._changed()

    @property
    def _setup(self) -> Setup:
        values = {field.name: self.controls[field.name].value for field in fields(Setup)}
        if self.controls["no_timeout"].value:
            values["timeout"] = None
        return Setup(**values)

    @property
    def pattern(self) -> Step:
        """The quorum as the sliders now have it."""
        return self._panel.pattern(self._setup)

    def _changed(self, change: Any = None) -> None:
        if self._adjusting:
            return
        self._adjusting = True
        try:
            controls = self.controls
            controls["min_success"].max = controls["proposers"].value
            controls["timeout"].disabled = controls["no_timeout"].value
            # A call fails, hangs or errs, so the rates that were not moved give way.
            rates, left = [controls[name] for name in ("error_rate", "hang_rate", "wrong_rate")], 1.0
            for rate in sorted(rates, key=lambda rate: not (change and change.owner is rate)):
                rate.value = min(rate.value, round(left, 9))
                left -= rate.value
        finally:
            self._adjusting = False
        self._draw_curves()
        self._draw_board()

    def _draw_curves(self) -> None:
        from agentlab.lab.quorum.curves import latency_curve, success_curve
        from agentlab.views.cards.markup import chips, dim, div, panel
        from agentlab.views.graph.svg import scene_svg

        setup, trials = self._setup, self._panel.trials
        outcomes = self._panel.outcomes(setup)
        verdicts = {
            wait: [judge(members, setup.min_success, wait) for members in outcomes]
            for wait in ("all", "quorum")
        }
        seconds = {wait: sorted(verdict.seconds for verdict in each) for wait, each in verdicts.items()}
        # A quorum that was met is of no use while it waits for ever for the rest.
        successes = [
            each.achieved if setup.wait == "quorum" or each.seconds < math.inf else 0
            for each in verdicts["all"]
        ]
        rates = [_rates(own, setup.wait) for own in zip(*outcomes, strict=True)]
        self._verdicts = verdicts[setup.wait]
        held = sum(map(_held, self._verdicts))
        self.success_rate, (low, high) = held / trials, wilson(held, trials)
        self.accuracy = sum(each.right and _held(each) for each in self._verdicts) / trials
        self._lost.disabled = held == trials
        times = [(percent, percentile(seconds[setup.wait], percent)) for percent in (50, 95)]
        pictures = (
            scene_svg(success_curve(successes, rates, setup.min_success), "Success rate by quorum"),
            scene_svg(
                latency_curve(seconds, setup.wait, setup.timeout), "Share of trials ended by each time"
            ),
        )
        self.curves.value = panel(
            div(
                f'<b class="al-name">{setup.min_success} of {setup.proposers} holds in {held / trials:.1%}</b>',
                dim(
                    f"of {trials:,} trials (95% interval {low:.0%} to {high:.0%})",
                    *(f"p{n} {each:.3g} s" if each < math.inf else f"p{n} never ends" for n, each in times),
                ),
                chips(["simulated"]),
            ),
            *[div(f"A vote among the answers is right in <b>{self.accuracy:.1%}</b> of the trials.")]
            * any(end.wrong for members in outcomes for end in members),
            div(*pictures),
            dim(self._caveat()),
        )

    def _caveat(self) -> str:
        from agentlab.views.cards.markup import brief
        from agentlab.views.words.wording import count

        members = self._panel.recorded
        if not members:
            return ""
        cut_off = ", ".join(each.name for each in members if any(sample.cut_off for sample in each.samples))
        return f"Each member draws from its {count(len(members[0].samples), 'recorded call')}." + (
            cut_off and f" Cut off in the recording, and so taken never to answer: {brief(cut_off, 200)}."
        )

    def _draw_board(self) -> None:
        from agentlab.views.cards.markup import dim, div, panel
        from agentlab.views.graph.svg import scene_svg
        from agentlab.views.quorum_board import quorum_scene

        self.sample = self._panel.sample(self._setup, self._number)
        board = scene_svg(quorum_scene(self.sample.record), "The members of a sample run")
        self.board.value = panel(div(board), dim(f"Trial {self._number} of the simulation above"))

    def _next(self, lost: bool = False) -> None:
        trials = self._panel.trials
        later = ((self._number + step) % trials for step in range(1, trials + 1))
        self._number = next(
            (each for each in later if not (lost and _held(self._verdicts[each]))), self._number
        )
        self._draw_board()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return {**self.widget._repr_mimebundle_(**options), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<QuorumLab of {'a recorded' if self._panel.recorded else 'a made-up'} quorum>"


def _held(verdict: Verdict) -> bool:
    return bool(verdict.held) and verdict.seconds < math.inf


def _rates(ends: Sequence[MemberEnd], wait: str) -> tuple[float, float]:
    """How often a member succeeds, and how often it fails without keeping the quorum waiting for ever."""
    failed = sum(not end.ok and (wait == "quorum" or end.seconds < math.inf) for end in ends)
    return sum(bool(end.ok) for end in ends) / len(ends), failed / len(ends)


def _button(text: str, on_click: Callable[[], None]) -> Any:
    import ipywidgets

    made = ipywidgets.Button(description=text, layout={"width": "auto", "flex": "none"})
    made.on_click(lambda _: on_click())
    return made


def _in_percent(control: Any) -> Any:
    """A share's slider as it is shown. One from 0 to 1 would read a typed "30%" as 30, and so as 100%."""
    import ipywidgets
    import traitlets

    if control.readout_format != ".0%":
        return control
    shown = ipywidgets.FloatSlider(
        description=f"{control.description}, %", step=0.1, readout_format=".1f", continuous_update=False
    )
    shown.style.description_width, shown.layout = control.style.description_width, control.layout
    traitlets.link(
        (control, "value"),
        (shown, "value"),
        (lambda share: round(100 * share, 6), lambda percent: round(percent / 100, 8)),
    )
    return shown


def _controls(panel: QuorumModel) -> dict[str, Any]:
    import ipywidgets

    start, scale = panel.start, panel.scale
    digits = max(1 - math.floor(math.log10(scale / 3)), 0)
    look = {"style": {"description_width": "14.5em"}, "layout": {"width": "auto"}}

    def slider(label: str, value: float, low: float, high: float, step: float, shown: str) -> Any:
        kind = ipywidgets.IntSlider if shown == "d" else ipywidgets.FloatSlider
        traits = {"min": low, "max": high, "step": step, "readout_format": shown, "continuous_update": False}
        return kind(value=value, description=label, **traits, **look)

    def seconds(label: str, value: float, steps: int, high: float) -> Any:
        step = 10.0**-digits
        return slider(label, value, min(steps * step, value), round(high, digits), step, f".{digits}f")

    added = "added " if panel.recorded else ""
    waits = ipywidgets.ToggleButtons(
        options=["all", "quorum"], value=start.wait, style={"button_width": "6em"}
    )
    return {
        "proposers": slider("proposers", start.proposers, 1, max(start.proposers, _MOST_PROPOSERS), 1, "d"),
        "min_success": slider("quorum", start.min_success, 1, start.proposers, 1, "d"),
        "error_rate": slider(f"{added}error rate", start.error_rate, 0, 1, 0.01, ".0%"),
        "hang_rate": slider(f"{added}hang rate", start.hang_rate, 0, 1, 0.01, ".0%"),
        "wrong_rate": slider(f"{added}wrong answers", start.wrong_rate, 0, 1, 0.01, ".0%"),
        "outage": slider("shared outage", start.outage, 0, 1, 0.01, ".0%"),
        "latency": seconds(f"{added or 'median '}latency, s", start.latency, 0, 2 * scale),
        "timeout": seconds("timeout, s", start.timeout or 2 * scale, 1, 4 * scale),
        "no_timeout": ipywidgets.Checkbox(
            value=start.timeout is None, description="no timeout", indent=False, layout={"width": "10em"}
        ),
        "wait": waits,
    }
