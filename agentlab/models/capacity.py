"""Whether a model fits this machine, found out before gigabytes are downloaded or written."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from agentlab.core.errors import ModelError

# From this size a model is converted to 4 bits, since a processor writes as fast as it can read the weights.
FOUR_BITS_FROM_PARAMETERS = 2_000_000_000
LARGE_BYTES = 1_000_000_000

_BESIDE_THE_WEIGHTS = 700_000_000  # Python, the context window and the earlier prompts
_MEMORY_LIMITS = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]


class ShortageError(ModelError):
    """Too little disk or memory."""


@dataclass(frozen=True)
class Needs:
    """In bytes. `converted` and `memory` are estimates."""

    converted: int
    memory: int


def needs(files: dict[str, int]) -> Needs:
    """What a model needs beside these files, given with their sizes. Safetensors are taken to have 16 bits."""
    parameters = sum(size for name, size in files.items() if name.endswith(".safetensors")) // 2
    converted = int(parameters * (0.62 if parameters >= FOUR_BITS_FROM_PARAMETERS else 1.08))
    return Needs(converted, (converted or sum(files.values())) + _BESIDE_THE_WEIGHTS)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def check_disk(name: str, wanted: list[tuple[Path, int]], remedy: str) -> None:
    """`wanted` has the bytes for each folder. Folders on one disk add up."""
    disks: dict[int, tuple[Path, int]] = {}
    for folder, size in wanted:
        existing = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
        place, before = disks.get(disk := existing.stat().st_dev, (existing, 0))
        disks[disk] = place, before + size
    for place, size in disks.values():
        if (free := shutil.disk_usage(place).free) < size:
            raise ShortageError(
                f"{name} needs {gigabytes(size)} more on the disk of {place}, which has {gigabytes(free)} free. "
                f"Make room, or {remedy}."
            )


def check_memory(name: str, size: int) -> None:
    if (total := _memory()) < size:
        raise ShortageError(
            f"{name} needs about {gigabytes(size)} of memory, and this machine allows {gigabytes(total)}. "
            "Choose a smaller model, such as the default, or one on a server."
        )


def _memory() -> int:
    """A container sees all of the machine's memory, and is killed at its own limit."""
    import psutil

    total: int = psutil.virtual_memory().total
    for file in _MEMORY_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int(file.read_text()))
    return total
