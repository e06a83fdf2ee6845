"""Values with their types, so that a rerun gets back a table, a tuple or a file, and not its JSON.

A *typed form* is JSON in which `{"$type": name, "parts": ...}` stands for what JSON lacks. Without
`parts` it only names a type that cannot be made again, since a file never says which code to run.
"""

import base64
import collections
import datetime
import io
import json
import math
import zoneinfo
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from agentlab.record.files import StoredFile, TextWithFiles, as_stored, with_files
from agentlab.record.photo_places import without_places
from agentlab.record.secrets import redact

_TYPE = "$type"
_MOST_BITS = 14_000  # Python neither writes nor reads a whole number of over 4,300 digits
_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}  # of a defaultdict


class NotRestorableError(TypeError):
    """Its message is the name of the type."""


def _moment(value: datetime.datetime | datetime.time) -> Any:
    """Its text has only the offset, which does not say when the clocks change."""
    zone = getattr(value.tzinfo, "key", None)
    return [str(value), zone, value.fold] if zone else str(value)


def _from_moment(kind: Any) -> Callable[[Any], Any]:
    def make(parts: Any) -> Any:
        if isinstance(parts, str):
            return kind.fromisoformat(parts)
        return kind.fromisoformat(parts[0]).replace(tzinfo=zoneinfo.ZoneInfo(parts[1]), fold=parts[2])

    return make


def _pairs(mapping: Any) -> list[Any]:
    return list(map(list, mapping.items()))


def _default_dict(value: Any) -> list[Any] | None:
    known = value.default_factory in _FACTORIES.values()
    return [value.default_factory.__name__, _pairs(value)] if known else None


def _bytes(value: Any) -> str | None:
    text = bytes(value).decode("latin-1")
    return base64.b64encode(value).decode() if redact(text) == text else None


def _range(parts: Any) -> Any:
    return range(*parts["of"]) if isinstance(parts, dict) else parts  # format 2 has its numbers


# For each type: how it is taken apart, and how it is put together.
_STANDARD: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    **{kind: (str, kind) for kind in (float, complex, Decimal, Fraction, UUID)},
    int: (hex, lambda parts: int(parts, 16)),
    **{kind: (list, kind) for kind in (tuple, set, frozenset)},
    dict: (_pairs, dict),
    collections.OrderedDict: (_pairs, collections.OrderedDict),
    collections.Counter: (_pairs, lambda parts: collections.Counter(dict(parts))),
    collections.defaultdict: (
        _default_dict,
        lambda parts: collections.defaultdict(_FACTORIES[parts[0]], parts[1]),
    ),
    collections.deque: (lambda value: [list(value), value.maxlen], lambda parts: collections.deque(*parts)),
    range: (lambda value: {"of": [value.start, value.stop, value.step]}, _range),
    bytes: (_bytes, base64.b64decode),
    bytearray: (_bytes, lambda parts: bytearray(base64.b64decode(parts))),
    datetime.date: (str, datetime.date.fromisoformat),
    datetime.datetime: (_moment, _from_moment(datetime.datetime)),
    datetime.time: (_moment, _from_moment(datetime.time)),
    datetime.timedelta: (
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
}
_MAKERS = {kind.__name__: make for kind, (_, make) in _STANDARD.items()} | {"Path": Path}


def is_json(value: Any, depth: int = 0) -> bool:
    """Whether its JSON gives back the very same value."""
    kind = type(value)
    if kind is list:
        return depth < 50 and all(type(part) is str or is_json(part, depth + 1) for part in value)
    if kind is dict:
        plain = depth < 50 and _TYPE not in value
        return plain and all(type(key) is str and is_json(part, depth + 1) for key, part in value.items())
    return kind is str or _is_plain_scalar(value)


def _is_plain_scalar(value: Any) -> bool:
    kind = type(value)
    if kind is int:
        return bool(value.bit_length() <= _MOST_BITS)
    return value is None or kind is bool or (kind is float and math.isfinite(value))


def typed_form(value: Any) -> str | None:
    """None where JSON alone says as much."""
    if is_json(value):
        return None
    try:
        return without_places(json.dumps(_form(value), ensure_ascii=False))
    except Exception:  # cycles, or a table that pandas cannot take apart: recording must never fail a run
        return only_the_type(value)


def only_the_type(value: Any) -> str:
    return f'{{"{_TYPE}": {json.dumps(type(value).__name__)}}}'


def _form(value: Any) -> Any:
    kind = type(value)
    if kind is str:
        return redact(value)
    if _is_plain_scalar(value):
        return value
    if kind is list:
        return list(map(_form, value))
    if kind is dict and _TYPE not in value and all(type(key) is str for key in value):
        return {redact(key): _form(part) for key, part in value.items()}
    name, parts = _parts(value)
    return {_TYPE: name} if parts is None else {_TYPE: name, "parts": _form(parts)}


def _parts(value: Any) -> tuple[str, Any]:
    kind = type(value)
    name, module = kind.__name__, kind.__module__.partition(".")[0]
    if kind in _STANDARD:
        return name, _STANDARD[kind][0](value)
    if kind is TextWithFiles:
        return "text", [str.__str__(value), [file.label for file in value.files]]
    if isinstance(value, PurePath):
        return "Path", str(value)
    if module == "numpy" and hasattr(value, "dtype"):
        return "numpy", [value.tolist(), str(value.dtype)]
    if module == "pandas":
        return _pandas_parts(value, name)
    if file := as_stored(value):  # of a figure the record has only the picture
        return "Image" if module == "PIL" else "File", file.label
    return name, None


def _pandas_parts(value: Any, name: str) -> tuple[str, Any]:
    if name == "DataFrame":
        return name, [value.index, value.columns, [_cells(cells) for _, cells in value.items()]]
    if name == "Series":
        return name, [value.index, value.name, *_cells(value)]
    if name.endswith("Index"):
        labels, dtype = _cells(value)
        return "Index", [labels, list(value.names), dtype, *filter(None, [getattr(value, "freqstr", None)])]
    if name == "Timestamp":
        return name, [str(value), str(value.tz) if value.tz else None, value.unit]
    if name == "Period":
        return name, [value.ordinal, value.freqstr]
    if name == "Interval":
        return name, [value.left, value.right, value.closed]
    if name == "Categorical":
        return name, _cells(value)
    if name == "CategoricalDtype":
        return name, [value.categories, bool(value.ordered)]
    return name, str(value) if name in ("Timedelta", "NAType", "NaTType") else None


def _cells(column: Any) -> list[Any]:
    return [column.tolist(), column.dtype if str(column.dtype) == "category" else str(column.dtype)]


def restore(form: str, files: Sequence[StoredFile], as_file: Callable[[StoredFile], Any]) -> Any:
    """The reverse of `typed_form`. `files` are those of its call, and `as_file` makes a `File` of one."""
    by_label = {file.label: file for file in files}

    def make(part: dict[str, Any]) -> Any:
        if _TYPE not in part:
            return part
        name = part[_TYPE]
        try:
            parts = part["parts"]
            if name == "text":
                return with_files(parts[0], *(by_label[label] for label in parts[1] if label in by_label))
            if name in ("File", "Image"):
                return (as_file if name == "File" else _image)(by_label[parts])
            return _MAKERS[name](parts) if name in _MAKERS else restore_table(name, parts)
        except (LookupError, TypeError, ValueError):
            raise NotRestorableError(name) from None

    return json.loads(form, object_hook=make)


def _image(file: StoredFile) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(file.data))


def restore_table(name: str, parts: Any) -> Any:
    import numpy
    import pandas

    match name, parts:
        case "numpy", [cells, dtype]:
            return numpy.array(cells, dtype=dtype)[()]
        case "Index", [labels, [level], dtype, *freq]:
            index = pandas.Index(labels, name=level, dtype=dtype, tupleize_cols=False)
            return type(index)(index, freq=freq[0]) if freq else index
        case "Index", [labels, levels, _]:
            return pandas.MultiIndex.from_tuples(labels, names=levels)
        case "Series", [index, label, cells, dtype]:
            return pandas.Series(cells, index=index, name=label, dtype=dtype)
        case "DataFrame", [index, columns, content]:
            cells = {at: pandas.Series(each, dtype=dtype) for at, (each, dtype) in enumerate(content)}
            return pandas.DataFrame(cells, range(len(index))).set_axis(index).set_axis(columns, axis=1)
        case "Timestamp", [text, zone, unit]:
            moment = pandas.Timestamp(text).as_unit(unit)
            return moment.tz_convert(zone) if zone else moment
        case "Period", [ordinal, freq]:
            return pandas.Period(ordinal=ordinal, freq=freq)
        case "Categorical", [cells, dtype]:
            return pandas.Categorical(cells, dtype=dtype)
        case "Interval" | "CategoricalDtype", _:
            return getattr(pandas, name)(*parts)
        case "Timestamp" | "Timedelta" | "Period", text:
            return getattr(pandas, name)(text)
        case "NAType" | "NaTType", _:
            return getattr(pandas, name.removesuffix("Type"))
    raise NotRestorableError(name)
