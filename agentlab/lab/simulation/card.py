"""A simulation as a cell's value."""

from typing import TYPE_CHECKING

from agentlab.views.cards.markup import box, brief, chips, dim, div, esc, panel, table

if TYPE_CHECKING:
    from agentlab.lab.simulation.simulate import Simulation

_LISTED = 8


def card(simulation: "Simulation") -> str:
    causes = simulation._causes()
    rows = [
        (brief(agent), brief(cause), f"{trials:,}", f"{share:.0%}") for agent, cause, trials, share in causes
    ]
    failed = next((number for number, row in enumerate(simulation._rows) if not row.ok), None)
    return panel(
        div(f'<b class="al-name">{brief(simulation.name)}</b>', chips(["simulated"])),
        div(esc(simulation._headline())),
        *[div(esc(simulation._accuracy_line()))] * (simulation.accuracy is not None),
        div(f"Latency: {esc(simulation._latency_line())}"),
        table(rows[:_LISTED], "wtnn", ["at fault", "cause", "failed trials", "share of them"]),
        *(box("timeout", brief(note, 600)) for note in simulation.notes),
        dim(
            f"{len(rows) - _LISTED:,} more in .causes" if len(rows) > _LISTED else "",
            "" if failed is None else f".trial({failed}) opens the first failure",
        ),
    )
