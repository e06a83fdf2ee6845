"""The saved-run format: versioned JSON with a flat list of calls."""

import dataclasses
import functools
import json
import os
import re
import typing
from collections.abc import Sequence
from pathlib import Path
from types import UnionType
from typing import Any, TypeAlias

from agentlab.record.calls import KINDS, MAX_DEPTH, STATUSES, Attempt, Call, Exchange, Items, Tally
from agentlab.record.marks import Marks

PathLike: TypeAlias = str | os.PathLike[str]

FORMAT = "agentlab-run"
VERSION = 1
MAX_FILE_BYTES = 256 * 2**20

_LINKS = frozenset({"parent", "sources", "outlets", "children", "offered", "actor"})
_UNSAVED = frozenset({"frame", "index"})
_ID = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})*")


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
        if field.name not in _LINKS | _UNSAVED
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
    if hint is Any or (origin is dict and isinstance(value, dict)):
        _check_nesting(value)
        return value
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return from_fields(hint, value)
    raise TypeError(f"{name} is of the wrong type")


def _check_nesting(value: Any, depth: int = 0) -> None:
    if isinstance(value, dict | list):
        if depth >= MAX_DEPTH:
            raise RecursionError
        for part in value.values() if isinstance(value, dict) else value:
            _check_nesting(part, depth + 1)


def encode(root: Call, began: float) -> str:
    """Links between calls are positions in the list, which holds each parent before its children."""
    calls = list(root.walk())
    offers = {id(call.offered): call.offered for call in calls if call.offered}
    calls += [call for offer in offers.values() for plan in offer.values() for call in plan.walk()]
    at = {call: position for position, call in enumerate(calls)}
    actors: dict[int, int] = {}
    lines = []
    for call in calls:
        saved = {**to_fields(call), "actor": actors.setdefault(call.actor, len(actors))}
        if call.parent in at:
            saved["parent"] = at[call.parent]
        if call.sources:
            saved["sources"] = [at[source] for source in call.sources if source in at]
        if call.outlets is not None:
            saved["outlets"] = [at[outlet] for outlet in call.outlets if outlet in at]
        if call.offered:
            saved["offered"] = {label: at[plan] for label, plan in call.offered.items()}
        lines.append(json.dumps(saved, ensure_ascii=False, default=_part_fields))
    head = f'"format": "{FORMAT}", "version": {VERSION}, "began": {began!r}'
    return "{" + head + ', "calls": [\n' + ",\n".join(lines) + "\n]}\n"


def _part_fields(part: Any) -> Any:
    return to_fields(part) if isinstance(part, Attempt | Exchange | Items | Tally | Marks) else str(part)


def decode(text: str, source: str) -> tuple[Call, float]:
    if text.startswith('{"format": "agentlab-cache"'):
        raise StorageError(f"{source} is a cache, not a saved run. Use it with configure(cache=...).")
    try:
        document = json.loads(text)
        check_header(document, source, FORMAT, VERSION)
        return _link(document["calls"]), float(document["began"])
    except StorageError:
        raise
    except UnknownFieldError as error:
        raise StorageError(
            f"{source} comes from a newer version of agentlab: this one does not know its field {str(error)!r}. "
            "Upgrade agentlab to open it."
        ) from None
    except RecursionError:
        raise StorageError(f"{source} is nested too deeply: the limit is {MAX_DEPTH} levels.") from None
    except json.JSONDecodeError as error:
        cause = (
            f"it is not valid JSON at line {error.lineno} ({error.msg})" if text.strip() else "it is empty"
        )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    raise StorageError(f"{source} is damaged, or is no saved run: {cause}. Restore it from a copy.")


def _link(saved_calls: list[dict[str, Any]]) -> Call:
    calls: list[Call] = []
    depths: list[int] = []
    for saved in saved_calls:
        plain = {name: value for name, value in saved.items() if name not in _LINKS}
        call = from_fields(Call, plain, actor=int(saved["actor"]))
        if not _ID.fullmatch(call.id):
            raise ValueError(f"{call.id[:40]!r} is no call id")
        if call.status not in STATUSES or call.kind not in KINDS:
            raise ValueError(f"call {call.id} has an unknown status or kind")
        _check_nesting(call.value)
        depth = 1
        if "parent" in saved:
            call.parent, depth = calls[saved["parent"]], depths[saved["parent"]] + 1
            call.parent.children.append(call)
            if call.item is not None and not 0 <= call.item < len(call.parent.items.labels):
                raise ValueError("an item is not in its table")
        if depth > MAX_DEPTH + 1:  # a session adds one level to its turns
            raise RecursionError
        calls.append(call)
        depths.append(depth)
    offers: dict[tuple[Any, ...], dict[str, Call]] = {}
    for call, saved in zip(calls, saved_calls, strict=True):
        call.sources = [calls[position] for position in saved.get("sources", ())]
        if "outlets" in saved:
            call.outlets = [calls[position] for position in saved["outlets"]]
        if "offered" in saved:
            offer = {label: calls[position] for label, position in saved["offered"].items()}
            call.offered = offers.setdefault(tuple(offer.items()), offer)
    return calls[0]
