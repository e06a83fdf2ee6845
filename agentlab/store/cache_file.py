"""The cache's file format: a header line, then one JSON line for each entry, only ever appended."""

import codecs
import contextlib
import json
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from agentlab.record.calls import MAX_DEPTH
from agentlab.record.prompt import EMPTY
from agentlab.record.secrets import redact
from agentlab.record.text import describe, to_data
from agentlab.store.codec import ANY, FLAG, MAPPING, NUMBER, TEXT, WHOLE, Codec, Type, list_of
from agentlab.store.files import (
    MAX_FILE_BYTES,
    StorageError,
    check_header,
    check_size,
)
from agentlab.store.shared_parts import SharedParts

FORMAT = "agentlab-cache"
VERSION = 2
_HEADER = json.dumps({"format": FORMAT, "version": VERSION}).encode() + b"\n"
_ENTRY_START = b'{"key": "'
_LOCK_SECONDS = 10


class UnfitEntryError(StorageError):
    """This entry cannot be stored. Others still can."""


@dataclass(slots=True)
class Cut:
    """A timeout or a decided quorum ended the request's member, under this rule, after `seconds`."""

    rule: str
    status: str
    seconds: float


@dataclass(slots=True)
class StoredToolCall:
    name: str
    arguments: Any = field(default_factory=dict)
    id: Any = ""
    provider_fields: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class StoredReply:
    text: str = ""
    tool_calls: list[StoredToolCall] = field(default_factory=list)
    thinking: str = ""
    truncated: bool = False
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost: float | None = None
    provider_fields: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Entry:
    key: str
    sample: str
    request: dict[str, Any]  # its `messages` are a `Prompt`; they serve only to explain a miss
    seconds: float = 0.0
    reply: StoredReply | None = None
    error: str | None = None
    http_status: int | None = None
    empty: bool = False
    cut: Cut | None = None
    code: str | None = None  # as an exchange has it
    has_old_key: bool = False  # not saved: its key was made by the rules of version 1


# What a model fills in may hold anything.
_DATA, _FIELDS = Type(ANY.read, to_data), Type(MAPPING.read, lambda fields: to_data(dict(fields or {})))
_TOOL_CALL = Codec(StoredToolCall, name=TEXT, arguments=_DATA, id=_DATA, provider_fields=_FIELDS)
_REPLY = Codec(
    StoredReply, text=TEXT, tool_calls=list_of(_TOOL_CALL), thinking=TEXT, truncated=FLAG,
    tokens_in=WHOLE, tokens_out=WHOLE, cost=NUMBER, provider_fields=_FIELDS,
)  # fmt: skip
_ENTRY = Codec(
    Entry, key=TEXT, sample=TEXT, request=MAPPING, seconds=NUMBER, reply=_REPLY, error=TEXT, http_status=WHOLE,
    empty=FLAG, code=TEXT, cut=Codec(Cut, rule=TEXT, status=TEXT, seconds=NUMBER),
)  # fmt: skip


def _decoded(saved: dict[str, Any]) -> Entry:
    entry = _ENTRY.decode(saved)
    if entry.reply and not (entry.reply.text.strip() or entry.reply.tool_calls):
        raise ValueError("an empty reply")
    return entry


class CacheFile:
    """One file's entries by key and sample. A later line replaces an earlier one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._reset()

    def _reset(self) -> None:
        self.entries: dict[str, dict[str, Entry]] = {}
        self._seen: tuple[int, int, int] | None = None
        self._offset = self._lines = 0
        self._last_line = b""
        self._version = 0  # until the header is read
        self._parts = SharedParts()
        self.has_old_keys = False
        self.heirs: dict[str, str] = {}  # for an old key, the key that took over its entries

    def refresh(self) -> None:
        """Read what was added since the last look, by this process or another."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            self._reset()
            return
        state = (status.st_ino, status.st_size, status.st_mtime_ns)
        if state == self._seen:
            return
        if self.path.is_dir():
            raise StorageError(f"The cache {self.path} is a folder. Give a file, such as replies.jsonl.")
        check_size(self.path, status.st_size)
        with self.path.open("rb") as file:
            file.seek(self._offset - len(self._last_line))
            grew = self._seen and status.st_ino == self._seen[0] and status.st_size > self._seen[1]
            if not (grew and file.read(len(self._last_line)) == self._last_line):
                self._reset()
                file.seek(0)
            self._seen = None
            for line in file:
                if not self._take(line):
                    break
        self._seen = state

    def _take(self, line: bytes) -> bool:
        """False for a last line that a kill, or a write under way, left unfinished."""
        content = line.removeprefix(codecs.BOM_UTF8).strip()
        where = f"line {self._lines + 1}"
        try:
            if content and not self._version:
                check_header(header := json.loads(content), self.path, FORMAT, VERSION)
                self._version = header["version"]
            elif content:
                entry = self._read_entry(json.loads(content.decode()))
                samples = self.entries.setdefault(entry.key, {})
                samples.pop(entry.sample, None)  # so that the latest is last
                samples[entry.sample] = entry
        except StorageError:
            raise
        except RecursionError:
            raise StorageError(
                f"{self.path}, {where}, is nested more than {MAX_DEPTH} deep, the limit. Delete that line."
            ) from None
        except (ValueError, TypeError, AttributeError):
            start = _ENTRY_START if self._version else _HEADER
            if not line.endswith(b"\n") and start.startswith(content[: len(start)]):
                return False
            if not self._version:
                raise StorageError(
                    f"{self.path} is damaged or is no {FORMAT} file: {where} is not its header in UTF-8 JSON. "
                    "Check the path, or restore the file from a copy."
                ) from None
            cause = "a git merge conflict" if content.startswith(b"<<<<<<<") else "not a whole JSON entry"
            raise StorageError(
                f"The cache {self.path} is damaged: {where} is {cause}. Mend or delete that line; "
                "the other entries are kept."
            ) from None
        self._offset += len(line)
        self._lines += line.endswith(b"\n")
        self._last_line = line
        return True

    def _read_entry(self, saved: dict[str, Any]) -> Entry:
        texts, prompts = saved.pop("texts", {}), saved.pop("prompts", {})
        entry = _decoded(saved)
        request = entry.request
        entry.has_old_key = self._version == 1 and not request.pop("key_version", None)
        self.has_old_keys |= entry.has_old_key
        if "was" in request:
            self.heirs.setdefault(request["was"], entry.key)
        if self._version > 1:
            try:
                self._parts.read(texts, prompts)
                request["messages"] = self._parts.prompt(request["messages"])
            except KeyError:  # the line that held its beginning was deleted, which costs no reply
                request["messages"] = EMPTY
            entry.request = self._parts.unpack(request)
        return entry

    def _saved_entry(self, entry: Entry) -> dict[str, Any]:
        saved, request = _ENTRY.encode(entry), dict(entry.request)
        prompt = request.pop("messages")
        if self._version == 1:
            return saved | {"request": {**request, "messages": list(prompt), "key_version": VERSION}}
        saved["request"] = {**self._parts.pack(request), "messages": self._parts.reference(prompt)}
        return saved | self._parts.take_new()

    @contextlib.contextmanager
    def _locked_for_appending(self) -> Iterator[BinaryIO]:
        from filelock import FileLock

        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab", buffering=0) as file:
            # Whoever may write to the cache may take its lock.
            mode = stat.S_IMODE(os.fstat(file.fileno()).st_mode)
            with FileLock(f"{self.path}.lock", timeout=_LOCK_SECONDS, mode=mode):
                yield file

    def check_room(self) -> None:
        """Before paying for a reply, make sure that it can be stored and read again."""
        if self._offset > MAX_FILE_BYTES * 0.95:
            raise self._full()
        try:
            with self._locked_for_appending():
                pass
        except OSError as error:
            raise cannot_write(self.path, error) from None

    def _full(self) -> StorageError:
        return StorageError(
            f"The cache {self.path} is full. Go on with configure(cache=[this_file, a_new_file])."
        )

    def _line(self, entry: Entry) -> bytes:
        """One line that cannot be read would cost all the others, so it is read before it is written."""
        try:
            text = json.dumps(self._saved_entry(entry), ensure_ascii=False, default=to_data)
            if redact(text) != text:  # in the texts alone, since a key may also spell part of a number
                text = json.dumps(to_data(json.loads(text)), ensure_ascii=False)
            _decoded(json.loads(text))
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise UnfitEntryError(
                f"A reply is not in the cache, since a file cannot hold it: {describe(error)}"
            ) from None
        return text.encode(errors="backslashreplace") + b"\n"

    def append(self, entry: Entry) -> None:
        with self._locked_for_appending() as file:
            self.refresh()
            if os.fstat(file.fileno()).st_size > self._offset:
                file.truncate(self._offset)  # what a killed writer left unfinished
                self._seen = (self._seen[0], self._offset, 0) if self._seen else None
            lead = b"\n" if self._last_line and not self._last_line.endswith(b"\n") else b""
            try:
                data = lead + (b"" if self._version else _HEADER) + self._line(entry)
                if self._offset + len(data) > MAX_FILE_BYTES:
                    raise self._full()
                while data:
                    data = data[file.write(data) :]
            except (OSError, StorageError):
                self._reset()  # or later lines would refer to parts that never arrived
                raise


def cannot_write(path: Path, error: OSError) -> StorageError:
    cause = (
        f"{error.strerror}: {error.filename}"
        if error.strerror and error.filename
        else error.strerror or error
    )
    return StorageError(
        f"The cache {path} cannot be written ({cause}), so no further request was sent. The replies so far are in "
        "agentlab.last_result(), and pattern.rerun() of that goes on from them. "
        "Put a file that can last in the list: configure(cache=[this_file, another_file])."
    )


_files: dict[Path, CacheFile] = {}


def open_cache(path: Path) -> CacheFile:
    file = _files.get(path) or _files.setdefault(path, CacheFile(path))
    file.refresh()
    return file
