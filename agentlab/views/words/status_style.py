"""How each status looks in every view: Okabe and Ito's colours, and a mark for when colour is not seen."""

from dataclasses import dataclass

NOBODY = "chose nobody"  # how a decision that refused is shown; in the record it is "ok"


@dataclass(frozen=True, slots=True)
class Style:
    colour: str
    mark: str  # one glyph that matplotlib's own font has, and that browsers do not turn into an emoji
    label: str


STYLES: dict[str, Style] = {
    "ok": Style("#009E73", "✓", "ok"),
    "failed": Style("#D55E00", "✕", "failed"),
    "timeout": Style("#E69F00", "◷", "timed out"),
    "cancelled": Style("#CC79A7", "⊘", "cancelled"),
    "ignored": Style("#7D8590", "–", "ignored"),
    NOBODY: Style("#9A8866", "∅", NOBODY),
    "running": Style("#0072B2", "▸", "running"),
    "planned": Style("#56B4E9", "○", "planned"),
    "not taken": Style("#A3A9B1", "◌", "not taken"),
}
