"""How a pattern describes its shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any


@dataclass(frozen=True)
class Structure:
    """The shape that `Step.structure()` returns. `sequence`, `parallel` and `choice` make the usual ones.

    parts: steps or structures.
    links: (from, to) positions among the parts, with an optional label as a third entry.
    first: the positions of the parts that take the input.
    last: the positions of those that give the output.

    >>> Structure([writer, critic], links=[(0, 1), (1, 0, "revise")], last=[0])
    """

    parts: Sequence[Any]
    links: Sequence[tuple[Any, ...]] = ()
    first: Sequence[int] = (0,)
    last: Sequence[int] = (-1,)

    @classmethod
    def sequence(cls, *parts: Any) -> "Structure":
        """Each part feeds the next.

        parts: steps or structures. Those that are None are left out.

        >>> Structure.sequence(writer, Structure.parallel(critic, checker))
        """
        present = [part for part in parts if part is not None]
        return cls(present, links=list(pairwise(range(len(present)))))

    @classmethod
    def parallel(cls, *parts: Any) -> "Structure":
        """All parts get the input, and all give the output.

        parts: steps or structures.

        >>> Structure.parallel(critic, checker)
        """
        return cls(parts, first=range(len(parts)), last=range(len(parts)))

    @classmethod
    def choice(cls, chooser: Any, routes: Mapping[str, Any]) -> "Structure":
        """The chooser sends the input down one of the labelled routes.

        chooser: the step that decides.
        routes: steps or structures by label.

        >>> Structure.choice(triage, {"bill": billing, "bug": support})
        """
        links = [(0, position, label) for position, label in enumerate(routes, 1)]
        return cls([chooser, *routes.values()], links=links, last=range(1, len(routes) + 1))
