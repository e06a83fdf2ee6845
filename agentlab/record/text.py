"""Values as text: JSON where they allow it. The record takes any value; a model only what has a text."""

import dataclasses
import io
import json
import re
from collections import UserList, deque
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from enum import Enum
from types import SimpleNamespace
from typing import Any

from agentlab.record.files import TEXT, StoredFile, TextWithFiles, as_stored, with_files
from agentlab.record.photo_places import without_places
from agentlab.record.secrets import redact
from agentlab.record.tables import as_keys, from_table, is_json_key

_ADDRESS = re.compile(r"<.* at 0x[0-9a-fA-F]+\b.*>")
_DEEPEST = 90  # levels of plain data. It leaves room for the file's own levels around it
_encode = json.JSONEncoder(ensure_ascii=False).encode


class NoTextError(TypeError):
    """A value was to go to a model, and all that could be sent is its repr."""


class _Writer:
    """Writes one value, and collects the files in it."""

    def __init__(self, *, for_model: bool) -> None:
        self.for_model = for_model
        self.files: dict[str, StoredFile] = {}
        self._odd_keys = False
        self._str_is_whole = True

    def write(self, value: Any) -> tuple[str, str | None]:
        """The value's text, and its JSON where it is more than that text."""
        data = self._json(value)
        if data[0] == '"':
            return json.loads(data), None
        if value is None:
            return "", data
        return (str(value) if isinstance(value, bool) else data), data

    def _json(self, value: Any) -> str:
        # The encoder is many times faster than `_walk`, but hides subclasses and refuses keys such as dates.
        if not (self.for_model or hasattr(type(value), "_snapshot_") or isinstance(value, str)):
            try:
                return json.dumps(value, ensure_ascii=False, default=self._plain)
            except TypeError:
                pass
        data = self._walk(value)
        # Users' caches hold such dicts as Python writes them.
        return _encode(str(value) if self._odd_keys and self._str_is_whole else data)

    def _walk(self, value: Any) -> Any:
        if value is None or type(value) in (str, int, float, bool):
            return value
        if self.for_model and hasattr(type(value), "_for_model_"):
            value = value._for_model_()
        if isinstance(value, TextWithFiles):
            self.files.update((file.label, file) for file in value.files)
        if isinstance(value, str | int | float):
            return value
        if hasattr(type(value), "_snapshot_"):
            return self._walk(value._snapshot_())
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, dict):
            self._odd_keys |= not all(map(is_json_key, value))
            return dict(zip(as_keys(value), map(self._walk, value.values()), strict=True))
        if isinstance(value, list | tuple):
            return list(map(self._walk, value))
        return self._walk(self._plain(value))

    def _plain(self, value: Any) -> Any:
        """One step nearer to JSON."""
        kind = type(value)
        if hasattr(kind, "_snapshot_"):
            return value._snapshot_()
        if file := as_stored(value):
            self._str_is_whole = False
            return self.files.setdefault(file.label, file).label
        if isinstance(value, Enum):
            return value.value
        if isinstance(value, type):
            return value.model_json_schema() if hasattr(value, "model_json_schema") else str(value)
        if hasattr(kind, "model_dump"):
            try:
                return value.model_dump(mode="json")
            except ValueError:  # a field such as a table or a file, which pydantic cannot write
                return dict(value)
        if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, set | frozenset):
            return sorted(value, key=str)
        if kind.__name__ in ("NAType", "NaTType"):
            return None
        if (cells := from_table(value)) is not NotImplemented:
            self._str_is_whole &= not isinstance(cells, list | dict)
            return cells
        if isinstance(value, Mapping) or (kind.__module__, kind.__name__) == ("sqlite3", "Row"):
            return dict(value)
        if isinstance(value, SimpleNamespace):
            return vars(value)
        # The repr of a deque or of a dict's values would cut the tables in it.
        if isinstance(value, deque | UserList | KeysView | ValuesView | ItemsView):
            return list(value)
        return _own_text(value) if self.for_model else str(value)


def _own_text(value: Any) -> str:
    if isinstance(value, bytes | bytearray):
        text = value.decode(errors="replace")
        if not ("\ufffd" in text or "\0" in text or text.startswith("%PDF-")):
            return text
        remedy = "Pass an image or a PDF as File(data, name=...), and decode a text."
    elif isinstance(value, io.IOBase):
        remedy = "Pass File(it), or what it reads."
    elif isinstance(value, Iterator):
        remedy = "It can be read only once, so pass list(it)."
    elif hasattr(type(value), "get_figure"):
        remedy = "Pass its .figure, which goes as an image."
    elif _ADDRESS.fullmatch(text := str(value)):
        remedy = "Pass text, a dict, a dataclass or a File, or give its class a __str__."
    else:
        return text
    raise NoTextError(f"A value of type {type(value).__name__} has no text to send to a model. {remedy}")


def _safe_str(value: Any) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _render(value: Any) -> tuple[str, str | None, list[StoredFile]]:
    writer = _Writer(for_model=False)
    try:
        return *writer.write(value), list(writer.files.values())
    except Exception:  # cycles, a failing __str__: recording must never fail a step
        return _safe_str(value), None, []


def text_for_model(value: Any) -> str:
    """The whole value as text, which carries the files in it. Raises NoTextError."""
    if type(value) is str:
        return value
    writer = _Writer(for_model=True)
    try:
        return with_files(writer.write(value)[0], *writer.files.values())
    except RecursionError:
        raise NoTextError(
            f"This {type(value).__name__} contains itself or is nested too deeply to be sent to a model. "
            "Pass the parts that the model needs."
        ) from None


def capture(value: Any) -> tuple[str, str | None, list[StoredFile]]:
    """For the record, so without keys: the value's text, its JSON where that is more, and the files in it."""
    if type(value) is str:
        return redact(value), None, []
    text, data, files = _render(value)
    if data is not None and (placeless := without_places(data)) is not data:
        text = data = placeless
    hidden = redact(text)
    if data is not None and hidden != text:
        hidden = data = _encode(_without_keys(json.loads(data)))
    return hidden, data, [_file_without_keys(file) for file in files]


def _file_without_keys(file: StoredFile) -> StoredFile:
    hidden = redact(file.text)
    if hidden == file.text:
        return file
    return dataclasses.replace(file, content=hidden, media_type=TEXT, pdf_text="")


def snapshot(value: Any) -> tuple[str, str | None]:
    return (redact(value), None) if type(value) is str else capture(value)[:2]


def to_text(value: Any) -> str:
    return value if type(value) is str else _render(value)[0]


def to_data(value: Any) -> Any:
    """A copy of the value made of JSON types only. What is nested too deeply for a file is JSON text."""
    text, data, _ = _render(value)
    return redact(text) if data is None else _without_keys(json.loads(without_places(data)))


def _without_keys(data: Any, depth: int = 0) -> Any:
    if not isinstance(data, dict | list):
        return redact(data) if isinstance(data, str) else data
    if depth >= _DEEPEST:
        return redact(_encode(data))
    if isinstance(data, dict):
        return {redact(name): _without_keys(part, depth + 1) for name, part in data.items()}
    return [_without_keys(part, depth + 1) for part in data]


def is_deeper_than(levels: int, value: Any) -> bool:
    """Whether its lists and dicts are nested more deeply."""
    level = [value]
    for _ in range(levels + 1):
        holders = {id(each): each for each in level if isinstance(each, dict | list | tuple)}.values()
        if not holders:
            return False
        level = [part for each in holders for part in (each.values() if isinstance(each, dict) else each)]
    return True


def describe(error: BaseException) -> str:
    message = _safe_str(error)
    return redact(f"{type(error).__name__}: {message}" if message else type(error).__name__, error=True)


def clip(text: str, length: int) -> str:
    """One line of at most `length` characters."""
    line = " ".join(text[: 4 * length].split())
    return line if len(line) <= length and len(text) <= 4 * length else line[: length - 1] + "…"


def as_label(value: Any) -> Any:
    """A hashable value back from its JSON form, which has lists for tuples."""
    return tuple(map(as_label, value)) if isinstance(value, list) else value
