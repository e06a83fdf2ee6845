"""A table's rows as cases: what each pattern is given, and what is expected of it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from agentlab.core.checks import check_option
from agentlab.core.input_copies import input_copy
from agentlab.patterns._table import (
    MissingCell,
    Template,
    check_columns,
    missing_cell,
    refuse_missing_cells,
)
from agentlab.record.tables import is_gap, records
from agentlab.record.text import clip

Row = dict[Any, Any]
Source = Any  # a column's name, a template such as "Rate {text}", or a function of the row

_MISSING = ("error", "skip", "blank")


@dataclass(frozen=True, slots=True)
class Case:
    label: Any  # the row's index label
    input: Any
    expected: Any
    position: int  # among all the cases, whichever batch it travels in
    occurrence: int = 0  # how many earlier rows have the same label
    repeat: int = 0  # the samples of one row are neighbours
    row: Row | None = None  # all its cells. A file of format version 2 lacks them


class Cases(list[Case]):
    """A table's cases, with the index labels of the rows that `missing="skip"` left out."""

    def __init__(self, cases: Iterable[Case] = (), skipped: Iterable[Any] = (), index: Any = None) -> None:
        super().__init__(cases)
        self.skipped, self.index_of_rows = list(skipped), index
        self._seen = Counter(case.label for case in self)

    def add(self, label: Any, input: Any, expected: Any, row: Row | None = None) -> None:
        self.append(Case(label, input, expected, len(self), self._seen[label], row=row))
        self._seen[label] += 1

    def repeated(self, repeats: int) -> "Cases":
        samples = (
            replace(case, position=case.position * repeats + repeat, repeat=repeat)
            for case in self
            for repeat in range(repeats)
        )
        return Cases(samples, self.skipped, self.index_of_rows)


class _GapError(Exception):
    """The row lacks the cell that is named in `args`."""


def as_table(data: Any) -> Any:
    import pandas

    if not isinstance(data, pandas.DataFrame):
        if isinstance(data, str | bytes | pandas.Series) or not isinstance(data, Iterable):
            raise TypeError(
                f"data must be a DataFrame or a list of dicts, not a {type(data).__name__}. "
                "Read a file with pandas.read_csv(path)."
            )
        data = pandas.DataFrame(data if isinstance(data, Mapping) else list(data), dtype=object)
    if data.empty:
        raise ValueError("data has no rows. Check the filter or the file that made it.")
    check_columns(data.columns)
    return data


def _reader(slot: str, source: Source, columns: list[Any], *, blank: bool) -> Callable[[Any, Row], Any]:
    """From a row's label and cells to the value. Raises _GapError where it needs a missing cell."""
    template = Template(source) if isinstance(source, str) and source not in columns else None
    if not (callable(source) or source in columns or (template and template.names & {*map(str, columns)})):
        raise ValueError(
            f"{slot}={clip(repr(source), 80)} is no column of the data, which has {clip(str(columns), 300)}. "
            "Give one of these, a template that holds one in braces, or a function of the row."
        )
    if template:
        template.warn_of_unknown(columns)

    def read(label: Any, row: Row) -> Any:
        gaps = [name for name, cell in row.items() if is_gap(cell)]
        if blank:
            row, gaps = {**row, **dict.fromkeys(gaps, "")}, []
        if callable(source):
            value = _call(slot, source, label, row, gaps)
        else:
            for name in gaps:
                if template.uses(name, row) if template else name == source:
                    raise _GapError(name)
            value = template.fill(row, []) if template else row[source]
        if slot == "input" and not blank and isinstance(value, str) and not value.strip():
            raise _GapError(None if template or callable(source) else source)
        return value

    return read


def _call(slot: str, function: Callable[[Row], Any], label: Any, row: Row, gaps: list[Any]) -> Any:
    try:
        value = function({**input_copy(row), **{name: MissingCell(label, name) for name in gaps}})
        refuse_missing_cells(value)
    except Exception as error:
        for name in gaps:
            if error.args == missing_cell(label, name).args:
                raise _GapError(name) from None
        error.add_note(f"The function given as {slot}= raised this for row {label!r}.")
        raise
    if is_gap(value):
        raise _GapError(None)
    return value


def read_cases(
    data: Any, input: Source, expected: Source, missing: str, *, may_expect_nothing: bool = False
) -> Cases:
    """Every case, so that a bad row is found before anything is paid for."""
    check_option("missing", missing, _MISSING)
    for slot, source in (("input", input), ("expected", expected)):
        if hasattr(source, "__len__") and not isinstance(source, str | tuple):
            raise TypeError(f"{slot}= takes a column's name, not its values. Put them in a column of data.")
    table = as_table(data)
    columns, blank = list(table.columns), missing == "blank"
    given = _reader("input", input, columns, blank=blank)
    wanted = None if expected is None else _reader("expected", expected, columns, blank=blank)

    def expectation(label: Any, row: Row) -> Any:
        try:
            return wanted(label, row) if wanted else None
        except _GapError:
            if may_expect_nothing:
                return None
            raise

    cases, kept = Cases(), []
    # Copies, so that a later change of the table alters no rerun, and nothing that is run alters the table.
    for position, (label, row) in enumerate(
        zip(table.index.tolist(), map(input_copy, records(table)), strict=True)
    ):
        try:
            cases.add(label, given(label, row), expectation(label, row), row)
            kept.append(position)
        except _GapError as gap:
            if missing != "skip":
                raise missing_cell(label, gap.args[0]) from None
            cases.skipped.append(label)
    if not cases:
        raise ValueError("Every row has a missing cell and was skipped, so there is nothing to evaluate.")
    cases.index_of_rows = table.index[kept] if cases.skipped else table.index.copy()
    return cases
