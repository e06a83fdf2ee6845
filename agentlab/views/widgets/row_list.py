"""A list that can be filtered and searched, of which the browser gets one page. `front/rows.js` shows it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, TypeVar

Row = TypeVar("Row")
_PAGE = 50


class RowList(Generic[Row]):
    """A row is known by its number among `rows`.

    `html` gives a row's line, `texts` all that a search reads of it, and `filters` a test for each name.
    """

    def __init__(
        self,
        rows: Sequence[Row],
        html: Callable[[Row], str],
        texts: Callable[[Row], Sequence[str | None]],
        filters: Mapping[str, Callable[[Row], bool]],
    ) -> None:
        self.rows, self._html, self._texts, self._filters = rows, html, texts, filters
        self.narrow()

    def narrow(
        self, *, filter: str = "", search: str = "", among: Collection[int] | None = None, title: str = ""
    ) -> None:
        """Keep the rows that pass the filter and hold the search's text. `title` names those `among`."""
        self._filter, self._search, self._among, self._title = filter, search, among, title
        kept: Sequence[int] = range(len(self.rows)) if among is None else sorted(among)
        if filter:
            kept = [number for number in kept if self._filters[filter](self.rows[number])]
        if wanted := search.strip().casefold():
            kept = [
                number
                for number in kept
                if any(text and wanted in text.casefold() for text in self._texts(self.rows[number]))
            ]
        self.kept, self._first = kept, 0

    def find(self, filter: str, search: str) -> None:
        filter = filter if filter in self._filters else ""  # a late choice may name one that has gone
        self.narrow(filter=filter, search=search, among=self._among, title=self._title)

    def offer(self, filters: Mapping[str, Callable[[Row], bool]]) -> None:
        """Other filters. The chosen one stays, if they have its name."""
        self._filters = filters
        self.find(self._filter, self._search)

    def turn(self, by: int) -> None:
        if 0 <= self._first + by * _PAGE < len(self.kept):
            self._first += by * _PAGE

    def turn_to(self, number: int) -> None:
        """To the page that has this row, in the whole list if it was not kept."""
        if number not in self.kept:
            self.narrow()
        self._first = self.kept.index(number) // _PAGE * _PAGE

    def beside(self, number: float, by: int) -> int | None:
        """The next kept row after this number, or with a negative `by` before it."""
        if by > 0:
            return next((each for each in self.kept if each > number), None)
        return next((each for each in reversed(self.kept) if each < number), None)

    def page(self) -> dict[str, Any]:
        shown = self.kept[self._first : self._first + _PAGE]
        return {
            "rows": [{"number": number, "html": self._html(self.rows[number])} for number in shown],
            "first": self._first,
            "total": len(self.kept),
            "title": self._title,
            "filters": list(self._filters),
            "filter": self._filter,
            "search": self._search,
        }
