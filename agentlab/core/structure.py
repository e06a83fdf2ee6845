"""How a pattern describes its shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any


@dataclass(frozen=True)
class Structure:
    """The shape that `Step.structure()` returns: `Structure.sequence(a, Structure.parallel(b, c))`.

    In general, `parts` are steps or structures. `links` are (from, to) positions among them, with an
    optional label as a third entry. `first` take the input and `last` give the output.
    """

    parts: Sequence[Any]
    links: Sequence[tuple[Any, ...]] = ()
    first: Sequence[int] = (0,)
    last: Sequence[int] = (-1,)

    @classmethod
    def sequence(cls, *parts: Any) -> "Structure":
        """Each part feeds the next. Parts that are None are left out."""
        present = [part for part in parts if part is not None]
        return cls(present, links=list(pairwise(range(len(present)))))

    @classmethod
    def parallel(cls, *parts: Any) -> "Structure":
        """All parts get the input, and all give the output."""
        return cls(parts, first=range(len(parts)), last=range(len(parts)))

    @classmethod
    def choice(cls, chooser: Any, routes: Mapping[str, Any]) -> "Structure":
        """The chooser sends the input down one of the labelled routes."""
        links = [(0, position, label) for position, label in enumerate(routes, 1)]
        return cls([chooser, *routes.values()], links=links, last=range(1, len(routes) + 1))
