"""A run's input with its types, so that a rerun of a saved run gets a table or a tuple and not its JSON."""

import datetime
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any

from agentlab.record.calls import Call
from agentlab.record.files import StoredFile, as_stored
from agentlab.record.secrets import redact

_TYPE = "$type"
# The types whose text says it all.
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "Decimal": Decimal,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "time": datetime.time.fromisoformat,
}


_FROM_PARTS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "range": list,
    "dict": dict,
    "Path": Path,
}
# `File` lives in a higher layer, and enters its maker here.
file_makers: list[Callable[[StoredFile], Any]] = []


class NotRestorableError(TypeError):
    """Its message is the name of the type."""


def exact_form(value: Any) -> Any:
    """JSON data from which `restore` makes the value again, or which names the type that prevents it."""
    try:
        return _form(value)
    except Exception:  # cycles, or a table that pandas cannot take apart: recording must never fail a run
        return {_TYPE: type(value).__name__}


def is_plain(form: Any) -> bool:
    """Whether JSON alone says as much."""
    if isinstance(form, dict):
        return _TYPE not in form and all(map(is_plain, form.values()))
    return not isinstance(form, list) or all(map(is_plain, form))


def _form(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (int, bool) or (kind is float and math.isfinite(value)):
        return value
    if isinstance(value, str):
        return redact(str.__str__(value))
    if kind is list:
        return list(map(_form, value))
    if kind is dict and _TYPE not in value and all(type(key) is str for key in value):
        return {key: _form(part) for key, part in value.items()}
    name, parts = _parts(value)
    return {_TYPE: name} if parts is None else {_TYPE: name, "parts": _form(parts)}


def _parts(value: Any) -> tuple[str, Any]:
    name, module = type(value).__name__, type(value).__module__.partition(".")[0]
    if module in ("builtins", "datetime", "decimal") and name in _FROM_TEXT:
        return name, str(value)
    if type(value) in (tuple, set, frozenset, range):
        return name, list(value)
    if type(value) is dict:
        return name, list(map(list, value.items()))
    if isinstance(value, PurePath):
        return "Path", str(value)
    if module == "numpy":
        return "numpy", [value.tolist(), str(value.dtype)]
    if module == "pandas":
        return _pandas_parts(value, name)
    if file := as_stored(value):
        return "File", file.label
    return name, None


def _pandas_parts(value: Any, name: str) -> tuple[str, Any]:
    if name == "DataFrame":
        return name, [
            value.index,
            value.columns,
            [[cells.tolist(), str(cells.dtype)] for _, cells in value.items()],
        ]
    if name == "Series":
        return name, [value.index, value.name, value.tolist(), str(value.dtype)]
    if name.endswith("Index"):
        return "Index", [value.tolist(), list(value.names), str(value.dtype)]
    return name, str(value) if name in ("Timestamp", "Timedelta", "Period", "NAType", "NaTType") else None


def restore(form: Any, files: Sequence[StoredFile]) -> Any:
    """The reverse of `exact_form`. `files` are those of the run."""
    if isinstance(form, list):
        return [restore(part, files) for part in form]
    if not isinstance(form, dict):
        return form
    if _TYPE not in form:
        return {key: restore(part, files) for key, part in form.items()}
    name = form[_TYPE]
    if "parts" not in form:
        raise NotRestorableError(name)
    parts = restore(form["parts"], files)
    if name == "File":
        return next(make(file) for file in files if file.label == parts for make in file_makers)
    maker = _FROM_TEXT.get(name) or _FROM_PARTS.get(name)
    return maker(parts) if maker else _restore_table(name, parts)


def _restore_table(name: str, parts: Any) -> Any:
    import numpy
    import pandas

    match name, parts:
        case "numpy", [cells, dtype]:
            return numpy.array(cells, dtype=dtype)[()]
        case "Index", [labels, [level], dtype]:
            return pandas.Index(labels, name=level, dtype=dtype, tupleize_cols=False)
        case "Index", [labels, levels, _]:
            return pandas.MultiIndex.from_tuples(labels, names=levels)
        case "Series", [index, label, cells, dtype]:
            return pandas.Series(cells, index=index, name=label, dtype=dtype)
        case "DataFrame", [index, columns, content]:
            cells = {at: pandas.Series(each, dtype=dtype) for at, (each, dtype) in enumerate(content)}
            return pandas.DataFrame(cells).set_axis(index).set_axis(columns, axis=1)
        case "Timestamp" | "Timedelta" | "Period", text:
            return getattr(pandas, name)(text)
        case "NAType" | "NaTType", _:
            return getattr(pandas, name.removesuffix("Type"))
    raise NotRestorableError(name)


def input_of_version_1(root: Call) -> Any:
    """That format has only a table's JSON, with the labels mixed in. A `MapReduce` of the table kept the rest."""
    mapped = (call.items for call in root.walk() if call.input == root.input)
    items, cells = next((each for each in mapped if each and each.dtypes), None), root.input_value
    if items is None or isinstance(cells, str):
        return cells
    import pandas

    labels = [tuple(label) if isinstance(label, list) else label for label in items.labels]
    dates = items.dtypes[0] if items.dtypes[0].startswith("datetime64") else None
    index = _restore_table("Index", [labels, items.names, dates])
    if isinstance(cells, dict):
        cells = list(cells.values())
    elif items.columns and all(isinstance(row, dict) and row.keys() >= {*items.columns} for row in cells):
        return pandas.DataFrame(cells, index=index, columns=items.columns, dtype=object)
    elif index.dtype.kind != "i" or index.name is not None:  # repeated labels, each beside its value
        cells = [value for _, value in cells]
    return pandas.Series(cells, index=index, name=next(iter(items.columns), None), dtype=object)
