"""The saved-run format: versioned JSON with a flat list of calls."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from agentlab.record.calls import MAX_DEPTH, Call
from agentlab.record.stamps import Stamp, derived_id
from agentlab.record.text import describe, to_data
from agentlab.store import version_1, version_2
from agentlab.store.codec import CALL, check_nesting
from agentlab.store.files import PathLike, StorageError, check_header, check_size, write_file
from agentlab.store.garbage import collector_paused
from agentlab.store.heads import HEAD, Head, first_line, head_of
from agentlab.store.shared_parts import SharedParts

FORMAT = "agentlab-run"
VERSION = 3

_ID = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})*")
_json = json.JSONEncoder(ensure_ascii=False, default=to_data).encode


@collector_paused()
def encode(root: Call, began: float) -> str:
    parts = SharedParts()
    return encode_file(FORMAT, parts, head_of(root, began), began=began, calls=saved_calls(root, parts))


@collector_paused()
def decode(text: str, source: str) -> tuple[Call, float]:
    with decode_file(text, source, FORMAT) as (document, parts):
        root, began = read_calls(document["calls"], parts, document["version"]), float(document["began"])
        if "head" in document:
            root.stamp = HEAD.decode(document["head"]).stamp
        else:
            root.stamp = Stamp(derived_id(began, root.name, root.start, root.seconds))
        head_of(root, began)  # refuses times and counts that no view could show
        return root, began


def save_file(
    path: PathLike, what: str, write: Callable[[], str], read: Callable[[str, str], object]
) -> None:
    """Write the text that `write` makes, unless `read` would refuse it."""
    try:
        text = write()
        check_size(what, len(text.encode(errors="backslashreplace")))
        read(text, "its file")
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        cause = (
            str(error).removesuffix(" Restore it from a copy.")
            if isinstance(error, ValueError)
            else describe(error)
        )
        raise StorageError(
            f"Nothing was written to {path}, since it could not be opened again: {cause}"
        ) from None
    write_file(path, text)


def encode_file(format: str, parts: SharedParts, head: Head, **fields: Any) -> str:
    """A line for each entry of a list and for each shared part, so that the file diffs well."""
    sections = []
    for name, value in fields.items():
        listed = isinstance(value, list)
        sections.append(
            f'"{name}": ' + ("[\n" + ",\n".join(map(_json, value)) + "\n]" if listed else _json(value))
        )
    for name, table in parts.take_new().items():
        lines = (f'"{key}": {_json(part)}' for key, part in table.items())
        sections.append(f'"{name}": {{\n' + ",\n".join(lines) + "\n}")
    rest = ", ".join(sections) + "}\n"
    return first_line(format, VERSION, head, rest) + rest


@contextlib.contextmanager
def decode_file(text: str, source: str, format: str) -> Iterator[tuple[dict[str, Any], SharedParts]]:
    """Gives the document and its parts. What the block cannot read is a StorageError."""
    if text.startswith('{"format": "agentlab-cache"'):
        raise StorageError(f"{source} is a cache, not a saved run. Use it with configure(cache=...).")
    try:
        document, parts = json.loads(text), SharedParts()
        check_header(document, source, format, VERSION)
        parts.read(document.get("texts", {}), document.get("prompts", {}))
        yield document, parts
        return
    except StorageError:
        raise
    except RecursionError:
        raise StorageError(f"{source} is nested too deeply: the limit is {MAX_DEPTH} levels.") from None
    except json.JSONDecodeError as error:
        cause = (
            f"it is not valid JSON at line {error.lineno} ({error.msg})" if text.strip() else "it is empty"
        )
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    raise StorageError(f"{source} is damaged, or is no saved run: {cause}. Restore it from a copy.")


def saved_calls(root: Call, parts: SharedParts) -> list[dict[str, Any]]:
    """Links between calls are positions in the list, which holds each parent before its children."""
    calls = list(root.walk())
    calls += [each for call in calls for top in call.leftovers for each in top.walk()]
    offers = {id(call.offered): call.offered for call in calls if call.offered}
    calls += [call for offer in offers.values() for plan in offer.values() for call in plan.walk()]
    at = {call: position for position, call in enumerate(calls)}
    actors: dict[int, int] = {}
    lines = []
    for call in calls:
        saved = {**_packed(call, parts), "actor": actors.setdefault(call.actor, len(actors))}
        if call.parent in at:
            saved["parent"] = at[call.parent]
        if (
            len(call.sources) > 1
            and call.parent in at
            and call.parent
            and call.sources is call.parent.sources
        ):
            saved["sources"] = "parent"  # or many items would each list the same many sources
        elif call.sources:
            saved["sources"] = [at[source] for source in call.sources if source in at]
        if call.outlets is not None:
            saved["outlets"] = [at[outlet] for outlet in call.outlets if outlet in at]
        if call.offered:
            saved["offered"] = {label: at[plan] for label, plan in call.offered.items()}
        if call.leftovers:
            saved["leftovers"] = [at[top] for top in call.leftovers]
        lines.append(saved)
    return lines


def _packed(call: Call, parts: SharedParts) -> dict[str, Any]:
    saved = CALL.encode(call)
    for exchange in saved.get("exchanges", ()):
        exchange["messages"] = parts.reference(exchange["messages"])
    packed: dict[str, Any] = parts.pack(saved)
    return packed


def read_calls(saved: list[dict[str, Any]], parts: SharedParts, version: int) -> Call:
    """The reverse of `saved_calls`, for a file of any version."""
    root = _link(saved, parts, version)[0]
    if version == 1:
        version_1.complete(root)
    if version <= 2:
        version_2.complete(root)
    return root


def _if_readable(data: str | None) -> str | None:
    """A value that is too deep for the views stays text. A rerun takes it from its typed form."""
    try:
        if data is not None:
            check_nesting(json.loads(data))
    except RecursionError:
        return None
    return data


def _link(listed: list[dict[str, Any]], parts: SharedParts, version: int) -> list[Call]:
    calls: list[Call] = []
    depths: list[int] = []
    for saved in listed:
        plain = parts.unpack(saved)
        for exchange in plain.get("exchanges", ()) if version > 1 else ():
            exchange["messages"] = parts.prompt(exchange["messages"])
        if version <= 2:
            version_2.rename_fields(plain)
        call = CALL.decode(plain, actor=int(saved["actor"]))
        if not _ID.fullmatch(call.id):
            raise ValueError(f"{call.id[:40]!r} is no call id")
        call.data, call.input_data = _if_readable(call.data), _if_readable(call.input_data)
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
    for call, saved in zip(calls, listed, strict=True):
        sources = saved.get("sources", ())
        call.sources = (
            calls[saved["parent"]].sources if sources == "parent" else [calls[at] for at in sources]
        )
        if "outlets" in saved:
            call.outlets = [calls[position] for position in saved["outlets"]]
        if "leftovers" in saved:
            call.leftovers = [calls[position] for position in saved["leftovers"]]
        if "offered" in saved:
            offer = {label: calls[position] for label, position in saved["offered"].items()}
            call.offered = offers.setdefault(tuple(offer.items()), offer)
    return calls
