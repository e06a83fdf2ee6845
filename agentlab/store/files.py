"""What saved runs and caches have in common: safe writing, size limits and the header."""

import os
from pathlib import Path
from typing import Any, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

MAX_FILE_BYTES = 256 * 2**20


class StorageError(ValueError):
    """A file cannot be read or written as it is. Users meet it as a `FormatError`."""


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
