"""What saved runs and caches have in common: safe writing, size limits, and dataclasses as JSON."""

import dataclasses
import functools
import os
import typing
from collections.abc import Sequence
from pathlib import Path
from types import UnionType
from typing import Any, TypeAlias

from agentlab.record.calls import MAX_DEPTH
from agentlab.record.prompt import Prompt, prompt_of

PathLike: TypeAlias = str | os.PathLike[str]

MAX_FILE_BYTES = 256 * 2**20

LINKS = frozenset({"parent", "sources", "outlets", "children", "offered", "actor"})
_UNSAVED = frozenset({"frame", "index", "original", "exception"})


class StorageError(ValueError):
    """A file cannot be read or written as it is. Users meet it as a `FormatError`."""


class UnknownFieldError(TypeError):
    """A whole and valid entry has a field that a later version added."""


def write_file(path: PathLike, text: str) -> None:
    """Replace the file in one move, so that a crash leaves the old one or the new one."""
    target = Path(path).expanduser()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        # backslashreplace writes a lone surrogate as the JSON escape that reads back as it.
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_size(source: object, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise StorageError(
            f"{source} is too large: {size // 2**20} MB, and the limit is {MAX_FILE_BYTES // 2**20} MB. "
            "Split the work over several files."
        )


def check_header(header: Any, source: object, format: str, version: int) -> None:
    found = header.get("format") if isinstance(header, dict) else None
    if found != format:
        other = f" but an {found} file" if str(found).startswith("agentlab-") else ""
        raise StorageError(f"{source} is not an {format} file{other}. Check the path.")
    if type(header.get("version")) is not int or header["version"] < 1:
        raise StorageError(f"{source} is damaged: it has no valid format version. Restore it from a copy.")
    if header["version"] > version:
        raise StorageError(
            f"{source} has format version {header['version']}, from a newer agentlab; this one reads "
            f"up to version {version}. Upgrade agentlab to open it."
        )


def read_file(path: PathLike) -> str:
    file = Path(path).expanduser()
    check_size(path, file.stat().st_size)
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise StorageError(f"{path} is not UTF-8 text. If it is a saved run, save it as UTF-8.") from None


@functools.cache
def _defaults(kind: type) -> dict[str, Any]:
    return {
        field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in dataclasses.fields(kind)
        if field.name not in LINKS | _UNSAVED
    }


def to_fields(part: Any) -> dict[str, Any]:
    """A dataclass's fields, less those at their default."""
    kind: type = type(part)
    defaults = _defaults(kind).items()
    return {name: value for name, default in defaults if (value := getattr(part, name)) != default}


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def from_fields(kind: type, saved: Any, **given: Any) -> Any:
    """The reverse of `to_fields`. Raises TypeError or KeyError for what does not fit the annotations."""
    if not isinstance(saved, dict):
        raise TypeError(f"a {kind.__name__.lower()} is of the wrong type")
    if not saved.keys() <= _defaults(kind).keys():
        raise UnknownFieldError(min(saved.keys() - _defaults(kind).keys())[:40])
    hints = _hints(kind)
    return kind(**{name: _typed(hints[name], value, name) for name, value in saved.items()}, **given)


def _typed(hint: Any, value: Any, name: str) -> Any:
    if type(value) is hint or (hint is float and type(value) is int):
        return value
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin in (UnionType, typing.Union):
        return value if type(value) in inner else _typed(inner[0], value, name)
    if origin in (list, Sequence) and isinstance(value, list):
        return [_typed(inner[0], part, name) for part in value]
    if hint is Prompt and isinstance(value, list):
        check_nesting(value)
        return prompt_of(value)
    if hint is Any or (origin is dict and isinstance(value, dict)):
        check_nesting(value)
        return value
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return from_fields(hint, value)
    raise TypeError(f"{name} is of the wrong type")


def check_nesting(value: Any, depth: int = 0) -> None:
    if isinstance(value, dict | list):
        if depth >= MAX_DEPTH:
            raise RecursionError
        for part in value.values() if isinstance(value, dict) else value:
            check_nesting(part, depth + 1)
