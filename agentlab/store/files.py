"""What saved runs and caches have in common: safe writing, size limits and the header."""

import contextlib
import errno
import os
import shutil
from pathlib import Path
from typing import Any, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

MAX_FILE_BYTES = 256 * 2**20


class StorageError(ValueError):
    """A file cannot be read or written as it is. Users meet it as a `FormatError`."""


def write_file(path: PathLike, text: str) -> None:
    """Replace the file in one move, so that a crash leaves the old one or the new one.

    A link stays a link, and whoever could not read the old file cannot read the new one.
    """
    # backslashreplace writes a lone surrogate as the JSON escape that reads back as it.
    data, given = text.encode(errors="backslashreplace"), Path(path).expanduser()
    if given.exists() and not given.is_file():  # a pipe or a device is written to, and a folder is refused
        given.write_bytes(data)
        return
    target = Path(os.path.realpath(given))
    if target.is_symlink():
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(given))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft, replaces = target.with_name(f".agentlab-{os.urandom(6).hex()}.tmp"), target.exists()
    try:
        draft.touch(0o600 if replaces else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            if replaces:
                _copy_rights(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_rights(old: Path, new: Path) -> None:
    status = old.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):  # only root may give a file away
                os.chown(new, owner, group)
    with contextlib.suppress(OSError):  # some file systems have no rights
        shutil.copystat(old, new)  # with access lists; writing then sets the time anew
        if new.stat().st_gid != status.st_gid:
            new.chmod(status.st_mode & ~0o070)  # those rights were meant for another group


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
