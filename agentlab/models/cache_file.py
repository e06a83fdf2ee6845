"""The cache's file format: a header line, then one JSON line for each entry, only ever appended."""

import codecs
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentlab.core.errors import FormatError, as_format_error
from agentlab.models.base import Reply
from agentlab.record.calls import MAX_DEPTH
from agentlab.record.secrets import redact
from agentlab.record.storage import MAX_FILE_BYTES, check_header, check_size, from_fields, to_fields

FORMAT = "agentlab-cache"
VERSION = 1
_HEADER = json.dumps({"format": FORMAT, "version": VERSION}).encode() + b"\n"
_ENTRY_START = b'{"key": "'


@dataclass(slots=True)
class Cut:
    """A timeout or a decided quorum ended the request's member, under this rule, after `seconds`."""

    rule: str
    status: str
    seconds: float


@dataclass(slots=True)
class Entry:
    key: str
    sample: str
    request: dict[str, Any]
    seconds: float = 0.0
    reply: Reply | None = None
    error: str | None = None
    http_status: int | None = None
    empty: bool = False
    cut: Cut | None = None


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
        self._has_header = False

    def refresh(self) -> None:
        """Read what was added since the last look, by this process or another."""
        try:
            stat = self.path.stat()
        except FileNotFoundError:
            self._reset()
            return
        state = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        if state == self._seen:
            return
        if self.path.is_dir():
            raise FormatError(f"The cache {self.path} is a folder. Give a file, such as replies.jsonl.")
        with as_format_error():
            check_size(self.path, stat.st_size)
        with self.path.open("rb") as file:
            file.seek(self._offset - len(self._last_line))
            grew = self._seen and stat.st_ino == self._seen[0] and stat.st_size > self._seen[1]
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
            if content and not self._has_header:
                with as_format_error():
                    check_header(json.loads(content), self.path, FORMAT, VERSION)
                self._has_header = True
            elif content:
                entry = from_fields(Entry, json.loads(content.decode()))
                if entry.reply and not (entry.reply.text.strip() or entry.reply.tool_calls):
                    raise ValueError("an empty reply")
                samples = self.entries.setdefault(entry.key, {})
                samples.pop(entry.sample, None)  # so that the latest is last
                samples[entry.sample] = entry
        except FormatError:
            raise
        except RecursionError:
            raise FormatError(
                f"{self.path}, {where}, is nested more than {MAX_DEPTH} deep, the limit."
            ) from None
        except (ValueError, TypeError):
            start = _ENTRY_START if self._has_header else _HEADER
            if not line.endswith(b"\n") and start.startswith(content[: len(start)]):
                return False
            if not self._has_header:
                raise FormatError(
                    f"{self.path} is damaged or is no {FORMAT} file: {where} is not its header in UTF-8 JSON. "
                    "Check the path, or restore the file from a copy."
                ) from None
            cause = "a git merge conflict" if content.startswith(b"<<<<<<<") else "not a whole JSON entry"
            raise FormatError(
                f"The cache {self.path} is damaged: {where} is {cause}. Mend or delete that line; "
                "the other entries are kept."
            ) from None
        self._offset += len(line)
        self._lines += line.endswith(b"\n")
        self._last_line = line
        return True

    def check_room(self) -> None:
        """Before paying for a reply, make sure that it can be stored and read again."""
        if self._offset > MAX_FILE_BYTES * 0.95:
            raise FormatError(
                f"The cache {self.path} is full. Go on with configure(cache=[this_file, a_new_file])."
            )
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.open("ab").close()
        except OSError as error:
            raise FormatError(
                f"The cache {self.path} cannot be written ({error.strerror}). "
                "Put a file that can last in the list: configure(cache=[this_file, another_file])."
            ) from None

    def append(self, entry: Entry) -> None:
        from filelock import FileLock

        text = redact(json.dumps(to_fields(entry), ensure_ascii=False, default=to_fields))
        with FileLock(f"{self.path}.lock"), self.path.open("ab") as file:
            self.refresh()
            if os.fstat(file.fileno()).st_size > self._offset:
                file.truncate(self._offset)  # what a killed writer left unfinished
                self._seen = (self._seen[0], self._offset, 0) if self._seen else None
            lead = b"\n" if self._last_line and not self._last_line.endswith(b"\n") else b""
            header = b"" if self._has_header else _HEADER
            file.write(lead + header + text.encode(errors="backslashreplace") + b"\n")


_files: dict[Path, CacheFile] = {}


def open_cache(path: Path) -> CacheFile:
    file = _files.get(path) or _files.setdefault(path, CacheFile(path))
    file.refresh()
    return file
