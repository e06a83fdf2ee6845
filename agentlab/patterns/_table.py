"""MapReduce's input: its items, their labels, missing cells, and the template that shapes an item."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from agentlab.core.quorum import QuorumResult
from agentlab.record import template
from agentlab.record.calls import Items
from agentlab.record.tables import column_values, records
from agentlab.record.text import to_data
from agentlab.store.typed_values import typed_form

_REMEDY = 'Fill it in, or give missing="skip" (leave the row out) or missing="blank" (use empty text).'


def read_items(input: Any) -> tuple[list[Any], Items]:
    """The items and their index. pandas is recognised by its shape, so that it need not be imported."""
    if isinstance(input, QuorumResult):
        input = input.succeeded
    if isinstance(input, str | bytes | Mapping) or not isinstance(input, Iterable):
        raise TypeError(
            f"MapReduce needs a list, generator, Series or DataFrame of items, not a {type(input).__name__}. "
            + (
                "For a PDF's pages, give its .pages."
                if hasattr(input, "pages")
                else "For a single item, put it in a list."
            )
        )
    if not (hasattr(input, "iloc") and hasattr(input, "index")):
        values = list(input)
        items = Items(list(range(len(values))))
    else:
        table: Any = input
        columns, index = getattr(table, "columns", None), table.index
        if columns is not None:
            check_columns(columns)
        values = column_values(table) if columns is None else records(table)
        levels = list(map(index.get_level_values, range(index.nlevels)))
        dtypes = ["date" if level.inferred_type == "date" else str(level.dtype) for level in levels]
        names = [str(name) for name in ([table.name] if columns is None else columns) if name is not None]
        items = Items(to_data(index.tolist()), to_data(list(index.names)), dtypes, names, index=index)
        if any(exact := [dtype.startswith(("category", "interval")) for dtype in dtypes]):
            forms = (typed_form(level) if wanted else "" for level, wanted in zip(levels, exact, strict=True))
            items.exact_levels = [form or "" for form in forms]
    if not values:
        raise ValueError("MapReduce was given no items. Check the filter or the step that made its input.")
    return values, items


def check_columns(columns: Any) -> None:
    if not columns.is_unique:
        raise ValueError(f"The columns {list(columns[columns.duplicated()])} appear twice. Rename them.")


def cells(item: Any) -> dict[Any, Any] | None:
    """A row's cells by name or position; None for a single value."""
    if isinstance(item, tuple | list):
        return dict(zip(getattr(item, "_fields", range(len(item))), item, strict=True))
    return item if isinstance(item, dict) else None


def with_cells(item: Any, changes: dict[Any, Any]) -> Any:
    changed = {**(cells(item) or {}), **changes}
    if isinstance(item, dict):
        return changed
    return getattr(item, "_make", type(item))(changed.values())


def missing_cell(label: Any, column: Any) -> ValueError:
    where = f"Row {label!r} has no value" + ("" if column is None else f" in column {column!r}")
    return ValueError(f"{where}. {_REMEDY}")


class MissingCell(float):
    """A missing cell on its way to a function, which may not need it. It is a NaN that refuses to be used."""

    _where: tuple[Any, Any]

    def __new__(cls, label: Any, column: Any) -> "MissingCell":
        cell = super().__new__(cls, "nan")
        cell._where = label, column
        return cell

    def _refuse(self, *args: Any) -> NoReturn:
        raise missing_cell(*self._where)

    __str__ = __format__ = __add__ = __radd__ = __mul__ = __rmul__ = __sub__ = __rsub__ = _refuse
    __int__ = __len__ = __getitem__ = __truediv__ = __rtruediv__ = __round__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr("", name):
            raise AttributeError(name)
        self._refuse()

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "<missing>"

    def __reduce__(self) -> tuple[Any, ...]:
        return MissingCell, self._where


def refuse_missing_cells(value: Any) -> None:
    for part in (value, *(cells(value) or {}).values()):
        if isinstance(part, MissingCell):
            part._refuse()


class Template(template.Template):
    """Its fields are a row's columns, and `{item}` for the whole. As in a chain, `{input.city}` is a cell too."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._warned: set[str] = set()
        self._of_input = {braced: each for braced, each in self.fields(["input"]).items() if each.path}

    def _fields_among(self, columns: Iterable[Any]) -> dict[str, template.Field]:
        return self._of_input | self.fields({*map(str, columns), "item"})

    def warn_of_unknown(self, columns: Iterable[Any]) -> None:
        if complaint := self.complaint(dict.fromkeys([*map(str, columns), "item", *self._of_input])):
            warnings.warn(f"{complaint} It is sent as it stands.", stacklevel=2)

    def check(self, item: Any, columns: list[str]) -> None:
        named = _named_cells(item, columns)
        if not self._fields_among(named):
            raise ValueError(
                f"The template {self.text!r} has no field to fill, so every item would get the same prompt. "
                f"Use one of: {', '.join('{' + name + '}' for name in {'item': None} | named)}."
            )

    def uses(self, column: Any, row: dict[Any, Any]) -> bool:
        fields = self._fields_among(row).values()
        whole = {field.path for field in fields if field.name in ("item", "input") and field.name not in row}
        return any(field.name == str(column) for field in fields) or "" in whole or reads(whole, column)

    def fill(self, item: Any, columns: list[str]) -> str:
        named = _named_cells(item, columns)
        values, fields = {"item": item, "input": item, **named}, self._fields_among(named)
        # Plain text has no fields, so `{title.length}` beside `{title}` is a part of the prompt.
        plain = {braced for braced, each in fields.items() if each.path and type(values[each.name]) is str}
        if plain and len(plain) < len(fields):
            fields = {braced: each for braced, each in fields.items() if braced not in plain}
            for braced in plain - self._warned:
                self._warned.add(braced)
                warnings.warn(
                    f"{{{braced}}} in the template {self.text[:200]!r} names nothing, since text has no "
                    "fields. It is sent as it stands.",
                    stacklevel=2,
                )
        return self.substitute(values, fields)


def _named_cells(item: Any, columns: list[str]) -> dict[str, Any]:
    named = {str(name): cell for name, cell in item.items()} if isinstance(item, dict) else {}
    return named or dict.fromkeys(columns, item)


def reads(paths: Iterable[str], column: Any) -> bool:
    """Whether one of these paths into a row leads through the column."""
    return any(f"{path}.".startswith(f"{column}.") for path in paths)
